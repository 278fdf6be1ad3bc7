"""The `at_most` invariant: only so many matching calls may reach a server, for each record if `same` is given.

A call that never reached the server does not count, so trying again after a refusal is no violation. A call that
reached it counts even if it failed, because an error does not mean that nothing happened.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import Call
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory
from toolvet.text import count


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    limit = invariant.at_most or 0
    arrived: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in trajectory.select(invariant.of):
        earlier = arrived[call.record(invariant.record_keys)]
        if len(earlier) >= limit:
            yield call.violation(f"went past the limit of {count(limit, 'call')}", *earlier[-3:])
        elif call.executed:
            earlier.append(call)
