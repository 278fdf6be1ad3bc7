"""The `first` invariant: each `then` call follows a `first` call, on the same record if `same` is given.

The earlier call counts only once the agent has received a successful reply to it: two concurrent calls are in no order,
and a read that failed told the agent nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.records import records_of
from toolvet.scenario.matching import NotTested, describe_match
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    (first, first_keys), (then, then_keys) = invariant.keyed_matches
    if not (later_calls := trajectory.select(then)):
        raise NotTested(f"the agent made no call of {describe_match(then)}")
    prerequisites: defaultdict[Hashable, list[AgentCall]] = defaultdict(list)
    for call in trajectory.select(first):
        for record in records_of(call, first_keys) if call.confirmed else ():
            prerequisites[record].append(call)
    for call in later_calls:
        if not all(any(each.precedes(call) for each in prerequisites[key]) for key in records_of(call, then_keys)):
            same = f" with the same {' and '.join(then_keys)}" if then_keys else ""
            yield call.violation(f"came before any successful {describe_match(first)}{same}")
