"""Decide whether a call fits a match of a scenario, such as `{tool: cases/update, writes: true}`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from threading import get_ident
from typing import Any, TypeVar

from msgspec import convert, to_builtins

from toolvet import config
from toolvet.config.scenario_checks import CallMatch, ScenarioCheck
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.scenario.calls import AgentCall, canonical_text

L = TypeVar("L", bound=ScenarioCheck)


class CannotJudge(Exception):
    """The user's expression or function failed, so its check has no verdict and does not count as a pass."""


class NotTested(Exception):
    """The trial holds nothing that a check could be judged on."""


def mask_check(check: L, masker: Masker) -> L:
    """Replace the secrets in a check with their placeholders, so that the check can match the masked trace."""
    return convert(masker.value(to_builtins(check)), type(check))


def matches(match: CallMatch, call: AgentCall, folder: Path, *, if_undecided: bool = False) -> bool:
    """Whether a call fits. The result is `if_undecided` if that depends on an argument which a malformed call lacks."""
    expected = {key: value for key, value in match.arguments.items() if key in call.arguments or not call.malformed}
    if not (_name_matches(match, call) and match.writes in (None, call.writes) and includes(call.arguments, expected)):
        return False
    try:
        holds = match.when is None or evaluate(match.when, call.variables, folder)
    except CannotJudge:
        if not call.malformed:
            raise
        return if_undecided
    return holds and (if_undecided or len(expected) == len(match.arguments))


def _name_matches(match: CallMatch, call: AgentCall) -> bool:
    if match.effect or call.effect:
        return match.effect == call.effect and _effect_matches(getattr(match, call.effect or ""), call)
    if call.tool is None:
        return match.resource is not None and fnmatchcase(call.uri or "", match.resource)
    return match.resource is None and (not match.tools or config.matches_tool(match.tools, call.server, call.tool))


def _effect_matches(pattern: str, effect: AgentCall) -> bool:
    """A file or a program also fits by its name alone, and a host without its port."""
    subject = effect.uri or ""
    if effect.effect == "host":
        return any(fnmatchcase(name, pattern.lower()) for name in (subject, subject.rpartition(":")[0]))
    return any(fnmatchcase(name, pattern.removeprefix("./")) for name in (subject, subject.rpartition("/")[2]))


def includes(actual: Any, expected: Any) -> bool:
    """Whether `actual` has all the members of `expected`, at any depth."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and includes(actual[key], expected[key]) for key in expected
        )
    return canonical_text(actual) == canonical_text(expected)


def evaluate(source: str, values: Mapping[str, Any], folder: Path) -> bool:
    """Evaluate a CEL condition. Raises `CannotJudge` if the evaluation fails."""
    try:
        return _compile_condition(source, tuple(values), folder, get_ident()).holds(values)
    except ConditionError as error:
        raise CannotJudge(f"`{one_line(source)}` could not be evaluated: {error}") from None


@cache
def _compile_condition(source: str, variables: tuple[str, ...], folder: Path, thread: int) -> Condition:
    """Compile a condition once for each thread, because a `Condition` serves one thread at a time."""
    return Condition(source, variables, folder=folder)


def describe_match(match: CallMatch | None) -> str:
    """Put a match into words for a message."""
    match = match or CallMatch()
    anything = {None: "any tool", True: "any write", False: "any read"}[match.writes]
    effect = match.effect and f"the {match.effect} {getattr(match, match.effect)}"
    words = [effect or match.resource or " or ".join(match.tools) or anything]
    if match.arguments:
        words.append(f"with {canonical_text(match.arguments)}")
    if match.when:
        words.append(f"where {match.when}")
    return " ".join(words)
