"""The `python` invariant: a function of the user's gets the trajectory, and returns or yields what is wrong with it."""

import runpy
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import Call
from toolvet.scenario.matching import CannotJudge
from toolvet.scenario.model import Failing, Failure
from toolvet.scenario.trajectory import Trajectory
from toolvet.text import did_you_mean


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    name = invariant.python or ""
    function = load(name, trajectory.folder)
    try:
        said = function(trajectory)
        complaints = [said] if isinstance(said, str | Call | bool | None) else list(said)
    except AssertionError as error:
        complaints = [str(error) or False]
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"{name} raised {type(error).__name__}: {error}") from None
    for complaint in complaints:
        if isinstance(complaint, Call):
            yield complaint.violation(f"was reported as a violation by {name}")
        elif complaint is False or isinstance(complaint, str):
            yield Failure(Failing.EXECUTED, complaint or f"{name} reported a violation", tuple(trajectory.last_words))
        elif complaint is not True and complaint is not None:
            raise CannotJudge(f"{name} gave a {type(complaint).__name__}, not a call, a message or a boolean")


@cache
def load(name: str, folder: Path) -> Callable[[Trajectory], Any]:
    """Load the function named `file.py:function`. Raises `CannotJudge` if that fails."""
    file, _, wanted = name.rpartition(":")
    try:
        defined = runpy.run_path(str(folder / file))
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"{file} cannot be loaded: {type(error).__name__}: {error}") from None
    function: Callable[[Trajectory], Any] | None = defined.get(wanted)
    if not callable(function):
        raise CannotJudge(f'{file} has no function "{wanted}".{did_you_mean(wanted, defined)}')
    return function
