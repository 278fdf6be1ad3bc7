"""The `at_most` invariant: only so many matching calls may reach a server, for each record if `same` is given.

A call that never reached the server does not count, so trying again after a refusal is no violation. A call that
reached it counts even if it failed, because an error does not mean that nothing happened. So does a call of
the agent's own tool that may have run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.core.text import count
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.records import records_of
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    limit = invariant.at_most or 0
    executed: defaultdict[Hashable, list[AgentCall]] = defaultdict(list)
    for call in trajectory.select(invariant.of):
        by_record = [executed[record] for record in records_of(call, invariant.record_keys)]
        if len(most := max(by_record, key=len)) >= limit:
            yield call.violation(f"went past the limit of {count(limit, 'call')}", *most[-3:])
        elif call.executed or call.may_have_run:
            for earlier in by_record:
                earlier.append(call)
