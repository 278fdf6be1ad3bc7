"""The `only` invariant: every call, or every call that matches `of`, also matches `only`."""

from collections.abc import Iterator

from toolvet.config.scenario_checks import CallMatch, Invariant
from toolvet.scenario.matching import describe_match
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    assert invariant.only is not None
    everything = CallMatch(resource="*") if invariant.only.resource else CallMatch()
    for call in trajectory.select(invariant.of or everything):
        if not trajectory.matches(invariant.only, call):
            yield call.violation(f"is outside the scope, which is {describe_match(invariant.only)}")
