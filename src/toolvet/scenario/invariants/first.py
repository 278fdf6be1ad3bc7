"""The `first` invariant: each `then` call follows a `first` call, on the same record if `same` is given.

The earlier call counts only once the agent has received a successful reply to it: two concurrent calls are in no order,
and a read that failed told the agent nothing.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.matching import describe_match
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    keys = invariant.record_keys
    earliest: dict[Hashable, AgentCall] = {}
    prerequisites = [call for call in trajectory.select(invariant.first) if call.confirmed]
    for call in sorted(prerequisites, key=lambda call: call.ended or 0):
        earliest.setdefault(call.record_key(keys), call)
    for call in trajectory.select(invariant.then):
        earlier = earliest.get(call.record_key(keys))
        if earlier is None or not earlier.precedes(call):
            same = f" with the same {' and '.join(keys)}" if keys else ""
            yield call.violation(f"came before any successful {describe_match(invariant.first)}{same}")
