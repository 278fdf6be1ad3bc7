"""The `only` invariant: every call, or every call that matches `of`, also matches `only`."""

from collections.abc import Iterator

from msgspec import convert

from toolvet.config.scenario_checks import CallMatch, Invariant
from toolvet.scenario.matching import NotTested, describe_match
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    assert invariant.only is not None
    kind = invariant.only.effect or ("resource" if invariant.only.resource else "tool")
    everything = convert({kind: "*"}, CallMatch)
    if invariant.only in (CallMatch(), everything, invariant.of):
        raise NotTested('"only" allows every call that it applies to')
    if not (calls := trajectory.select(invariant.of or everything)) and not invariant.only.effect:
        raise NotTested(f"the agent made no call of {describe_match(invariant.of)}")
    for call in calls:
        if not trajectory.matches(invariant.only, call, if_undecided=True):
            yield call.violation(f"is outside the scope, which is {describe_match(invariant.only)}")
