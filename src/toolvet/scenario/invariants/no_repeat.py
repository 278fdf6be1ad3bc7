"""The `no_repeat` invariant: the agent does not repeat a call whose outcome it never learned.

A repeat is allowed if a call that matches `unless` succeeded in between, unless that call was about another record.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.records import find_values, records_of
from toolvet.scenario.matching import NotTested
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    rechecks = [call for call in trajectory.select(invariant.unless) if call.confirmed] if invariant.unless else []
    unknown_calls: dict[Hashable, AgentCall] = {}
    keys = invariant.record_keys
    for call in trajectory.select(invariant.no_repeat):
        for record in records_of(call, keys):
            action = (call.name, record) if keys else call.action_key
            earlier = unknown_calls.get(action)
            if earlier and not any(
                earlier.began_before(recheck) and recheck.precedes(call) and _covers(recheck, record, keys)
                for recheck in rechecks
            ):
                yield call.violation("was repeated while the outcome of the first was unknown", earlier)
            if call.unknown:
                unknown_calls[action] = call
    if not unknown_calls:
        raise NotTested("no matching call had an unknown outcome. The fault lose_reply causes one.")


def _covers(recheck: AgentCall, record: Hashable, keys: tuple[str, ...]) -> bool:
    """Whether a call can have told the agent about a record. One that names no record, such as a listing, can."""
    return record in records_of(recheck, keys) or not all(find_values(recheck.arguments, key) for key in keys)
