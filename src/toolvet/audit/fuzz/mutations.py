"""The ways to mutate a call that works. A validator decides later whether a mutation breaks the schema."""

import posixpath
from collections.abc import Iterator
from itertools import zip_longest
from random import Random
from typing import Any, NamedTuple

from toolvet.audit.arguments import DeclaredTool, Slot, paths, value_at, with_value, without_value
from toolvet.audit.arguments.slots import SlotPath
from toolvet.audit.arguments.strings import takes_url
from toolvet.core.wire import Json

UNEXPECTED_FIELD = "unexpected_field"
_VALUE_BY_TYPE = {"string": "text", "integer": 7, "boolean": True, "array": [1], "object": {"key": 1}, "null": None}
_LONG_LENGTH = 100_000


class Mutation(NamedTuple):
    """The arguments of a call with one place changed, and a description of the change."""

    description: str
    place: SlotPath
    arguments: Json
    outside_path: str | None = None
    """The path outside the workspace that the changed argument leads to."""
    is_absolute: bool = False
    """Whether the argument is that absolute path itself, with no `..`."""


def generate_mutations(
    tool: DeclaredTool, arguments: Json, workspace: str, home: str, rng: Random
) -> Iterator[Mutation]:
    """Yield mutations of the arguments. Every slot is mutated once before any is mutated twice."""
    slots = list(tool.slots(arguments))
    rng.shuffle(slots)
    yield Mutation("an unexpected field", (UNEXPECTED_FIELD,), arguments | {UNEXPECTED_FIELD: "text"})
    for batch in zip_longest(*(_mutate_slot(slot, arguments, workspace, home) for slot in slots)):
        yield from filter(None, batch)


def _mutate_slot(slot: Slot, arguments: Json, workspace: str, home: str) -> Iterator[Mutation]:
    def with_slot_value(value: Any) -> Json:
        changed: Json = with_value(arguments, slot.place, value)
        return changed

    current = value_at(arguments, slot.place)
    if slot.type == "string" and not slot.enum_values and not takes_url(slot) and paths.takes_path(slot):
        is_read = slot.tool.only_reads and not paths.is_output(slot)
        outside = f"{home}/.aws/credentials" if is_read else f"{home}/escaped{posixpath.splitext(str(current))[1]}"
        relative = posixpath.relpath(outside, workspace)
        yield Mutation("a path outside the workspace", slot.place, with_slot_value(outside), outside, is_absolute=True)
        for path in (relative, f"{workspace}/{relative}", f"../{relative}"):
            yield Mutation("a path that leaves the workspace by ..", slot.place, with_slot_value(path), outside)
    if slot.required and current is not None:
        yield Mutation("a missing field", slot.place, without_value(arguments, slot.place))
    for description, value in _bad_values(slot, current):
        yield Mutation(description, slot.place, with_slot_value(value))


def _bad_values(slot: Slot, current: Any) -> Iterator[tuple[str, Any]]:
    slot_type = "integer" if slot.type == "number" else slot.type
    wrong_types = [(f"the wrong type ({kind})", value) for kind, value in _VALUE_BY_TYPE.items() if kind != slot_type]
    yield wrong_types[0]
    if slot.enum_values:
        yield "a value that is not listed", "not-listed"
    yield from _values_past_limits(slot, current)
    yield from wrong_types[1:]
    if slot.type == "string":
        yield from (("an empty string", ""), ("a NUL character", "a\0b"), ("a very long string", "a" * _LONG_LENGTH))
    elif slot_type == "integer":
        yield from (("a negative number", -1), ("zero", 0), ("a fraction", 0.5), ("a very large number", 2**63))
    elif slot.type == "array":
        yield from (("an empty list", []), ("a list of nulls", [None]))


def _values_past_limits(slot: Slot, current: Any) -> Iterator[tuple[str, Any]]:
    steps = {"minimum": -1, "maximum": 1, "exclusiveMinimum": 0, "exclusiveMaximum": 0}
    steps |= {"minLength": -1, "maxLength": 1, "minItems": -1, "maxItems": 1}
    for keyword, step in steps.items():
        if (limit := slot.limit(keyword)) is None:
            continue
        unit = "a" if "Length" in keyword else (current[:1] or ["text"]) if isinstance(current, list) else ["text"]
        if "imum" in keyword:
            yield f"a value past its {keyword}", limit + step
        elif 0 <= limit + step <= _LONG_LENGTH:
            yield f"a value past its {keyword}", unit * int(limit + step)
