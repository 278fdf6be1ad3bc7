"""The `transitions` invariant: a record changes its state only in the allowed ways.

A record has its new state once the server has accepted the call.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import canonical_text
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    rules = invariant.transitions
    assert rules is not None
    reachable = {state for targets in rules.allowed.values() for state in targets}
    states: dict[Hashable, str] = {}
    for call in trajectory.select(invariant.of):
        if call.arguments.get(rules.argument) is None:
            continue
        record, new = call.record_key(invariant.record_keys), canonical_text(call.arguments[rules.argument])
        old = states.get(record, rules.initial)
        if new not in (reachable if old is None else rules.allowed.get(old, ())):
            origin = "" if old is None else f' from "{old}"'
            yield call.violation(f'moves{origin} to "{new}", which is not allowed')
        if call.succeeded:
            states[record] = new
