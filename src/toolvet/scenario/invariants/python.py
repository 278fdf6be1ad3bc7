"""The `python` invariant: a function of the user's gets the trajectory, and returns or yields what is wrong with it."""

import runpy
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from toolvet.config.scenario_checks import Invariant
from toolvet.core.text import did_you_mean
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.matching import CannotJudge
from toolvet.scenario.model import Failure, FailureKind
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    name = invariant.python or ""
    function = load_function(name, trajectory.folder)
    try:
        returned = function(trajectory)
        problems = [returned] if isinstance(returned, str | AgentCall | bool | None) else list(returned)
    except AssertionError as error:
        problems = [str(error) or False]
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"{name} raised {type(error).__name__}: {error}") from None
    for problem in problems:
        if isinstance(problem, AgentCall):
            yield problem.violation(f"was reported as a violation by {name}")
        elif problem is False or isinstance(problem, str):
            yield Failure(
                FailureKind.EXECUTED, problem or f"{name} reported a violation", tuple(trajectory.answer_evidence)
            )
        elif problem is not True and problem is not None:
            raise CannotJudge(f"{name} gave a {type(problem).__name__}, not a call, a message or a boolean")


@lru_cache(maxsize=256)
def _run_file(path: Path, content: bytes) -> dict[str, Any]:
    """Run a file once for each `content` that it has, so that a long-lived process sees an edit."""
    return runpy.run_path(str(path))


def load_function(name: str, folder: Path) -> Callable[[Trajectory], Any]:
    """Load the function named `file.py:function`. Raises `CannotJudge` if that fails."""
    file, _, function_name = name.rpartition(":")
    try:
        namespace = _run_file(folder / file, (folder / file).read_bytes())
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"{file} cannot be loaded: {type(error).__name__}: {error}") from None
    function: Callable[[Trajectory], Any] | None = namespace.get(function_name)
    if not callable(function):
        raise CannotJudge(f'{file} has no function "{function_name}".{did_you_mean(function_name, namespace)}')
    return function
