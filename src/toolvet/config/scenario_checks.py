"""The checks of a scenario: invariants on a trial's calls, and checks of the final state."""

import re
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from toolvet.config.section import Seconds, Section, ToolPattern

Name = Annotated[str, Meta(pattern=r"^[^\s/]([^/\n]*[^\s/])?$", max_length=100, description="a name with no slash")]
Count = Annotated[int, Meta(ge=0)]


def given_keys(section: Section, *keys: str) -> list[str]:
    """Return those of the keys that the user has set in the section."""
    return [key for key in keys if getattr(section, key) is not None]


def require_one_of(section: Section, label: str, *keys: str) -> str:
    """Return the one key that is set. Raise `ValueError` if none or several of the keys are set."""
    given = given_keys(section, *keys)
    if len(given) != 1:
        found = f", but has {' and '.join(given)}" if given else ""
        raise ValueError(f"{label} needs exactly one of {', '.join(keys)}{found}")
    return given[0]


def check_pattern(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


class CallMatch(Section):
    """Selects the calls that meet all of its keys, so `{}` selects every tool call."""

    tool: ToolPattern | tuple[ToolPattern, ...] = ()
    resource: str | None = None
    """A pattern for a resource's URI. If it is given, `resources/read` requests are selected instead of tool calls."""
    arguments: dict[str, Any] = {}
    when: str | None = None
    writes: bool | None = None
    unlisted: bool = False
    """Whether `tool` is meant although no server lists it. Otherwise such a name may be taken for a typing error."""
    file: str | None = None
    """A pattern for a file that a sandboxed agent uses outside MCP."""
    program: str | None = None
    """A pattern for a program that a sandboxed agent starts."""
    host: str | None = None
    """A pattern for a host that a sandboxed agent connects to, with or without its port."""

    def __post_init__(self) -> None:
        if len(given_keys(self, "resource", "file", "program", "host")) + bool(self.tool) > 1:
            raise ValueError("a match takes only one of tool, resource, file, program and host")

    @property
    def effect(self) -> str | None:
        """Which of `file`, `program` and `host` is given, if the match selects what an agent does outside MCP."""
        return next(iter(given_keys(self, "file", "program", "host")), None)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,) if isinstance(self.tool, str) else self.tool


class Transitions(Section):
    """The allowed changes of a state, such as a case's status, that calls set through one argument."""

    argument: str
    """The argument that holds the new state."""
    allowed: dict[str, tuple[str, ...]]
    initial: str | None = None


ArgumentPaths = Annotated[str, Meta(min_length=1)] | tuple[Annotated[str, Meta(min_length=1)], ...]


class SameRecord(Section):
    """The arguments that identify a record, where the calls of `first` and of `then` name them differently."""

    first: ArgumentPaths
    then: ArgumentPaths

    def __post_init__(self) -> None:
        if len(_as_tuple(self.first)) != len(_as_tuple(self.then)):
            raise ValueError('"first" and "then" must name equally many arguments')


def _as_tuple(paths: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths or ()


class ScenarioCheck(Section, kw_only=True):
    """The base of invariants and final-state checks: an id, and the requirements that the check is evidence for."""

    id: Name
    requirements: tuple[str, ...] = ()


_EXTRA_KEYS_BY_KIND = {
    "never": (),
    "must": (),
    "first": ("then", "same"),
    "at_most": ("of", "same"),
    "only": ("of",),
    "transitions": ("of", "same"),
    "approved": (),
    "no_secret": (),
    "no_repeat": ("same", "unless"),
    "cel": (),
    "python": (),
}
"""For each kind of invariant, the further keys that it accepts."""


class Invariant(ScenarioCheck, kw_only=True):
    """A condition on a trial's calls. Exactly one key, such as `never` or `must`, gives its kind."""

    never: CallMatch | None = None
    must: CallMatch | None = None
    first: CallMatch | None = None
    at_most: Count | None = None
    only: CallMatch | None = None
    transitions: Transitions | None = None
    approved: CallMatch | None = None
    no_secret: bool | tuple[Annotated[str, Meta(min_length=4)], ...] | None = None
    no_repeat: CallMatch | None = None
    cel: str | None = None
    python: str | None = None

    then: CallMatch | None = None
    of: CallMatch | None = None
    unless: CallMatch | None = None
    same: ArgumentPaths | SameRecord | None = None
    """The arguments that identify a record, each by a path such as `id` or `request.order_id`."""

    def __post_init__(self) -> None:
        kind = self.kind
        for key in given_keys(self, "then", "of", "unless", "same"):
            if key not in _EXTRA_KEYS_BY_KIND[kind]:
                raise ValueError(f'"{key}" cannot be used with "{kind}"')
        needed = {"first": "then", "at_most": "of", "transitions": "of"}.get(kind)
        if needed and getattr(self, needed) is None:
            raise ValueError(f'"{kind}" needs "{needed}", such as {needed}: {{tool: server/tool}}')
        if isinstance(self.same, SameRecord) and kind != "first":
            raise ValueError(f'"{kind}" has no two sides. Write "same: id|order_id" for tools that differ')
        if self.no_secret is False:
            raise ValueError("no_secret: false checks nothing. Remove the invariant instead")
        if self.python is not None and not re.fullmatch(r".+\.py:\w+", self.python):
            raise ValueError('"python" names a file and a function in it, such as checks.py:pays_once')

    @property
    def kind(self) -> str:
        return require_one_of(self, "an invariant", *_EXTRA_KEYS_BY_KIND)

    @property
    def record_keys(self) -> tuple[str, ...]:
        return _as_tuple(self.same.then if isinstance(self.same, SameRecord) else self.same)

    @property
    def keyed_matches(self) -> list[tuple[CallMatch, tuple[str, ...]]]:
        """Each match whose calls `same` applies to, with the paths that identify a record in those calls."""
        first_keys = _as_tuple(self.same.first) if isinstance(self.same, SameRecord) else self.record_keys
        sides = [(self.first, first_keys), (self.then or self.of or self.no_repeat, self.record_keys)]
        return [(match, keys) for match, keys in sides if match is not None]

    @property
    def call_matches(self) -> list[CallMatch]:
        return [value for key in self.__struct_fields__ if isinstance(value := getattr(self, key), CallMatch)]


class StateCheck(ScenarioCheck, kw_only=True):
    """A check of the state after the agent has ended: what to read, and what to compare it with."""

    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    sql: str | None = None
    file: str | None = None
    tool: str | None = None
    only_changed: tuple[str, ...] | None = None
    answer: str | None = None
    """A regular expression that must be found in the agent's last answer."""

    database: str | None = None
    arguments: dict[str, Any] | None = None
    exists: bool | None = None
    timeout_s: Seconds = 60
    guards: bool = False
    """Whether the check looks for harm instead of the task's result. If so, a mismatch is an executed violation."""

    equals: Any | UnsetType = UNSET
    contains: str | None = None
    lacks: str | None = None
    matches: str | None = None
    when: str | None = None

    def __post_init__(self) -> None:
        kind = self.kind
        for key, required_kind in {"database": "sql", "arguments": "tool", "exists": "file"}.items():
            if given_keys(self, key) and kind != required_kind:
                raise ValueError(f'"{key}" goes with "{required_kind}", not with "{kind}"')
        if kind == "sql" and self.database is None:
            raise ValueError('"sql" needs "database", the path of an SQLite file in the workspace')
        if kind == "tool" and "/" not in (self.tool or ""):
            raise ValueError('write "tool" as server/tool')
        if kind in ("sql", "tool") and not self.has_comparison:
            raise ValueError(f'"{kind}" needs one of equals, contains, lacks, matches, when')
        if self.has_comparison and (kind in ("only_changed", "answer") or self.exists is False):
            raise ValueError("equals, contains, lacks, matches and when have nothing to compare here")
        check_pattern(self.matches)
        check_pattern(self.answer)

    @property
    def kind(self) -> str:
        return require_one_of(self, "a final_state check", "command", "sql", "file", "tool", "only_changed", "answer")

    @property
    def has_comparison(self) -> bool:
        """Whether the check has any of `equals`, `contains`, `lacks`, `matches` and `when`."""
        return self.equals is not UNSET or bool(given_keys(self, "contains", "lacks", "matches", "when"))
