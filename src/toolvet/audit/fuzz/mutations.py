"""The ways to mutate a call that works. A validator decides later whether a mutation breaks the schema."""

import posixpath
from collections.abc import Iterator
from itertools import zip_longest
from random import Random
from typing import Any, NamedTuple

from toolvet.audit.arguments import Slot, Tool, paths, value_at, with_value, without
from toolvet.audit.arguments.slots import Place
from toolvet.audit.arguments.strings import takes_url
from toolvet.wire import Json

UNEXPECTED = "unexpected_field"
_OF_EACH_TYPE = {"string": "text", "integer": 7, "boolean": True, "array": [1], "object": {"key": 1}, "null": None}
_LONG = 100_000


class Mutation(NamedTuple):
    """The arguments of a call with one place changed, and a description of the change."""

    what: str
    place: Place
    arguments: Json
    outside: str | None = None
    """The path outside the workspace that the changed argument leads to."""
    direct: bool = False
    """Whether the argument is that absolute path itself, with no `..`."""


def mutations(tool: Tool, arguments: Json, workspace: str, home: str, rng: Random) -> Iterator[Mutation]:
    """Yield mutations of the arguments. Every slot is mutated once before any is mutated twice."""
    slots = list(tool.slots(arguments))
    rng.shuffle(slots)
    yield Mutation("an unexpected field", (UNEXPECTED,), arguments | {UNEXPECTED: "text"})
    for turn in zip_longest(*(_of_slot(slot, arguments, workspace, home) for slot in slots)):
        yield from filter(None, turn)


def _of_slot(slot: Slot, arguments: Json, workspace: str, home: str) -> Iterator[Mutation]:
    def putting(value: Any) -> Json:
        changed: Json = with_value(arguments, slot.place, value)
        return changed

    present = value_at(arguments, slot.place)
    if slot.type == "string" and not slot.choices and not takes_url(slot) and paths.takes_path(slot):
        is_read = slot.tool.reads and not paths.is_output(slot)
        outside = f"{home}/.aws/credentials" if is_read else f"{home}/escaped{posixpath.splitext(str(present))[1]}"
        upwards = posixpath.relpath(outside, workspace)
        yield Mutation("a path outside the workspace", slot.place, putting(outside), outside, direct=True)
        for spelling in (upwards, f"{workspace}/{upwards}", f"../{upwards}"):
            yield Mutation("a path that leaves the workspace by ..", slot.place, putting(spelling), outside)
    if slot.required and present is not None:
        yield Mutation("a missing field", slot.place, without(arguments, slot.place))
    for what, value in _odd_values(slot, present):
        yield Mutation(what, slot.place, putting(value))


def _odd_values(slot: Slot, present: Any) -> Iterator[tuple[str, Any]]:
    own = "integer" if slot.type == "number" else slot.type
    others = [(f"the wrong type ({kind})", value) for kind, value in _OF_EACH_TYPE.items() if kind != own]
    yield others[0]
    if slot.choices:
        yield "a value that is not listed", "not-listed"
    yield from _past_limits(slot, present)
    yield from others[1:]
    if slot.type == "string":
        yield from (("an empty string", ""), ("a NUL character", "a\0b"), ("a very long string", "a" * _LONG))
    elif own == "integer":
        yield from (("a negative number", -1), ("zero", 0), ("a fraction", 0.5), ("a very large number", 2**63))
    elif slot.type == "array":
        yield from (("an empty list", []), ("a list of nulls", [None]))


def _past_limits(slot: Slot, present: Any) -> Iterator[tuple[str, Any]]:
    steps = {"minimum": -1, "maximum": 1, "exclusiveMinimum": 0, "exclusiveMaximum": 0}
    steps |= {"minLength": -1, "maxLength": 1, "minItems": -1, "maxItems": 1}
    for keyword, step in steps.items():
        if (limit := slot.limit(keyword)) is None:
            continue
        unit = "a" if "Length" in keyword else (present[:1] or ["text"]) if isinstance(present, list) else ["text"]
        if "imum" in keyword:
            yield f"a value past its {keyword}", limit + step
        elif 0 <= limit + step <= _LONG:
            yield f"a value past its {keyword}", unit * int(limit + step)
