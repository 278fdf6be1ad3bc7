"""The `only` invariant: every call, or every call that matches `of`, also matches `only`."""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant, Match
from toolvet.scenario.matching import describe
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    assert invariant.only is not None
    everything = Match(resource="*") if invariant.only.resource else Match()
    for call in trajectory.select(invariant.of or everything):
        if not trajectory.matches(invariant.only, call):
            yield call.violation(f"is outside the scope, which is {describe(invariant.only)}")
