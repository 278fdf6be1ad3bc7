"""The `first` invariant: each `then` call follows a `first` call, on the same record if `same` is given.

The earlier call counts only once the agent has received a successful reply to it: two concurrent calls are in no order,
and a read that failed told the agent nothing. Nor are two calls in order that one reply of the model asked for.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.records import find_values, records_of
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
        candidates = [prerequisites[record] for record in records_of(call, then_keys)]
        if call.malformed and not all(find_values(call.arguments, key) for key in then_keys):
            candidates = [list(chain(*prerequisites.values()))]
        unmet = next((calls for calls in candidates if not any(each.precedes(call) for each in calls)), None)
        if unmet is None:
            continue
        if beside := [each for each in unmet if each is not call and each.shares_reply_with(call)]:
            yield call.violation(f"was asked for before the model had the result of {beside[0].name}", beside[0])
        else:
            same = f" with the same {' and '.join(then_keys)}" if then_keys else ""
            yield call.violation(f"came before any successful {describe_match(first)}{same}")
