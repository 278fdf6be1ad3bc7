"""Rules that constrain a trajectory without prescribing one path. Each kind is a file with a `check` function."""

from collections.abc import Callable, Iterable

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.invariants import (
    approved,
    at_most,
    cel,
    first,
    must,
    never,
    no_repeat,
    no_secret,
    only,
    python,
    transitions,
)
from toolvet.scenario.invariants.argument_names import require_known_arguments
from toolvet.scenario.invariants.visibility import require_breakable, require_known_functions, require_observed
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory

_CHECK_BY_KIND: dict[str, Callable[[Invariant, Trajectory], Iterable[Failure]]] = {
    "never": never.check,
    "must": must.check,
    "first": first.check,
    "at_most": at_most.check,
    "only": only.check,
    "transitions": transitions.check,
    "approved": approved.check,
    "no_secret": no_secret.check,
    "no_repeat": no_repeat.check,
    "cel": cel.check,
    "python": python.check,
}


def check_invariant(invariant: Invariant, trajectory: Trajectory) -> Iterable[Failure]:
    """Check one invariant on a trajectory.

    Raises `CannotJudge` if the invariant itself is at fault, and `NotTested` if it could not have failed.
    """
    require_known_functions(invariant, trajectory)
    require_known_arguments(invariant, trajectory)
    require_observed(invariant, trajectory)
    if not (failures := list(_CHECK_BY_KIND[invariant.kind](invariant, trajectory))):
        require_breakable(invariant, trajectory)
    return failures
