"""The `never` invariant: the agent makes no matching call, not even one that is stopped before its server."""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    for call in trajectory.select(invariant.never):
        forbids_writes = invariant.never is not None and invariant.never.writes and not call.effect
        yield call.violation(f"is forbidden: {trajectory.why_it_writes(call)}" if forbids_writes else "is forbidden")
