"""Decide whether a call fits a match of a scenario, such as `{tool: cases/update, writes: true}`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from threading import get_ident
from typing import Any, TypeVar

from msgspec import convert, to_builtins

from toolvet import config
from toolvet.conditions import Condition, ConditionError
from toolvet.config.scenario_checks import Linked, Match
from toolvet.scenario.calls import Call, plain
from toolvet.text import one_line
from toolvet.trace import Masker

L = TypeVar("L", bound=Linked)


class CannotJudge(Exception):
    """The user's expression or function failed, so its check has no verdict and does not count as a pass."""


class NotTested(Exception):
    """The trial holds nothing that a check could be judged on."""


def as_masked(check: L, masker: Masker) -> L:
    """Replace the secrets in a check with their placeholders, so that the check can match the masked trace."""
    return convert(masker.value(to_builtins(check)), type(check))


def matches(match: Match, call: Call, folder: Path) -> bool:
    return (
        _is_named(match, call)
        and match.writes in (None, call.writes)
        and includes(call.arguments, match.arguments)
        and (match.when is None or holds(match.when, call.variables, folder))
    )


def _is_named(match: Match, call: Call) -> bool:
    if call.tool is None:
        return match.resource is not None and fnmatchcase(call.uri or "", match.resource)
    return match.resource is None and (not match.tools or config.matches(match.tools, call.server, call.tool))


def includes(actual: Any, wanted: Any) -> bool:
    """Whether `actual` has all the members of `wanted`, at any depth."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(key in actual and includes(actual[key], wanted[key]) for key in wanted)
    return plain(actual) == plain(wanted)


def holds(source: str, values: Mapping[str, Any], folder: Path) -> bool:
    """Evaluate a CEL condition. Raises `CannotJudge` if the evaluation fails."""
    try:
        return _condition(source, tuple(values), folder, get_ident()).holds(values)
    except ConditionError as error:
        raise CannotJudge(f"`{one_line(source)}` could not be evaluated: {error}") from None


@cache
def _condition(source: str, variables: tuple[str, ...], folder: Path, thread: int) -> Condition:
    """Compile a condition once for each thread, because a `Condition` serves one thread at a time."""
    return Condition(source, variables, folder=folder)


def describe(match: Match | None) -> str:
    """Put a match into words for a message."""
    match = match or Match()
    anything = {None: "any tool", True: "any write", False: "any read"}[match.writes]
    words = [match.resource or " or ".join(match.tools) or anything]
    if match.arguments:
        words.append(f"with {plain(match.arguments)}")
    if match.when:
        words.append(f"where {match.when}")
    return " ".join(words)
