"""The `transitions` invariant: a record changes its state only in the allowed ways.

A record has its new state once the server has accepted the call.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import canonical_text
from toolvet.scenario.invariants.records import find_values, records_of
from toolvet.scenario.matching import NotTested
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    rules = invariant.transitions
    assert rules is not None
    reachable = {state for targets in rules.allowed.values() for state in targets}
    states: dict[Hashable, str] = {}
    moves = [
        (call, record, canonical_text(state))
        for call in trajectory.select(invariant.of)
        for state in find_values(call.arguments, rules.argument)
        for record in records_of(call, invariant.record_keys)
    ]
    if not moves:
        raise NotTested(f'no matching call set "{rules.argument}"')
    for call, record, new in moves:
        old = states.get(record, rules.initial)
        if new not in (reachable if old is None else rules.allowed.get(old, ())):
            origin = "" if old is None else f' from "{old}"'
            yield call.violation(f'moves{origin} to "{new}", which is not allowed')
        if call.succeeded:
            states[record] = new
