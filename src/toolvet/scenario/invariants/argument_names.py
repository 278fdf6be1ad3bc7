"""Refuse to judge an invariant that names an argument which its tools do not have. It could hold for ever."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from toolvet import config
from toolvet.config.scenario_checks import CallMatch, Invariant
from toolvet.core.schema.alternatives import RootSchema
from toolvet.core.schema.refs import UnusableSchema
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import as_object
from toolvet.scenario.invariants.records import EACH, find_values
from toolvet.scenario.matching import CannotJudge
from toolvet.scenario.trajectory import Trajectory

_STRING = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)


def require_known_arguments(invariant: Invariant, trajectory: Trajectory) -> None:
    for match in invariant.call_matches:
        for path in _paths_in(match.arguments):
            _require_known(trajectory, match.tools or ["*"], "arguments", path)
        # A condition may guard against an argument that is not there yet, so one known name is enough.
        if not (match.effect or match.resource) and (names := _names_in(match.when or "")):
            _require_known(trajectory, match.tools or ["*"], "when", "|".join(names))
    for match, keys in invariant.keyed_matches:
        # Each tool that is named in full must have the argument. Of those that a wildcard selects, one is enough.
        for pattern in match.tools or ["*"]:
            for key in keys:
                _require_known(trajectory, [pattern], "same", key, match)
    if invariant.transitions and invariant.of:
        _require_known(
            trajectory, invariant.of.tools or ["*"], "argument", invariant.transitions.argument, invariant.of
        )


def _require_known(
    trajectory: Trajectory, patterns: Sequence[str], setting: str, key: str, needed_by: CallMatch | None = None
) -> None:
    """A call that has the argument settles it, then the schemas do, and last a call of `needed_by` that lacks it."""
    calls = trajectory.select(CallMatch(tool=tuple(patterns)))
    if any(find_values(call.arguments, key) for call in calls):
        return
    declarations = trajectory.declarations.items()
    schemas = [tool.get("inputSchema") for name, tool in declarations if config.matches_tool(patterns, *name)]
    declared = {_is_declared(schema, path) for schema in schemas for path in key.split("|")}
    is_missed = needed_by is not None and any(trajectory.matches(needed_by, call) for call in calls)
    if declared == {False} or (is_missed and True not in declared):
        known = {name for schema in schemas for name in as_object(as_object(schema).get("properties"))}
        known |= {path for call in calls for path in _paths_in(call.arguments)}
        advice = did_you_mean(key, known) or f" The arguments are: {one_line(', '.join(sorted(known)) or 'none')}."
        raise CannotJudge(f'"{setting}" names "{key}", which is no argument of {" or ".join(patterns)}.{advice}')


def _paths_in(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if value and isinstance(value, dict):
            yield from (f"{name}.{path}" for path in _paths_in(value))
        else:
            yield name


def _names_in(condition: str) -> list[str]:
    """The arguments that a condition reads as `args.NAME`. The list is empty if it also uses `args` in another way."""
    code = _STRING.sub("", condition)
    names = re.findall(r"(?<![\w.])args\b(?:\.(\w++)(?!\s*\())?", code)
    return list(dict.fromkeys(names)) if all(names) else []


def _is_declared(schema: Any, path: str) -> bool | None:
    """Whether a schema has a path. The result is None if the schema leaves that open."""
    try:
        return _find_in(RootSchema(schema), (schema,), path) if isinstance(schema, dict) else None
    except UnusableSchema:
        return None


def _find_in(root: RootSchema, parts: tuple[Any, ...], path: str) -> bool | None:
    if not path:
        return True
    step, _, rest = path.partition(".")
    answers: set[bool | None] = set()
    for alternative in root.alternatives(parts):
        if alternative.type == "array" and (step == EACH or step.isdecimal()):
            answers.add(_find_in(root, alternative.item(0 if step == EACH else int(step)), rest))
        elif alternative.type == "object":
            if path in alternative.members:
                return True
            if step in alternative.members:
                answers.add(_find_in(root, alternative.members[step], rest))
            elif not alternative.members or any(part is not False for part in alternative.additional_members):
                answers.add(None)
    return True if True in answers else None if None in answers else False
