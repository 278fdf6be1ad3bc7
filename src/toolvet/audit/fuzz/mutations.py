"""The ways to mutate a call that works. A validator decides later whether a mutation breaks the schema."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from random import Random
from typing import Any, NamedTuple

from toolvet.audit.arguments import DeclaredTool, Slot, value_at, with_value, without_value
from toolvet.audit.arguments.slots import SlotPath
from toolvet.audit.guesses import word_list
from toolvet.audit.script import REFERENCE
from toolvet.core.wire import Json

UNEXPECTED_FIELD = "unexpected_field"
UNKNOWN_ID = "an unknown id"
_ID_WORDS = (*word_list("arguments", "remembered_identifier"), "iid")
_VALUE_BY_TYPE = {"string": "text", "integer": 7, "boolean": True, "array": [1], "object": {"key": 1}, "null": None}
_LONG_LENGTH = 100_000


class Mutation(NamedTuple):
    """The arguments of a call with one place changed, and a description of the change."""

    description: str
    place: SlotPath
    arguments: Json


def generate_mutations(tool: DeclaredTool, arguments: Json, rng: Random) -> Iterator[Mutation]:
    """Yield mutations of the arguments. Every slot is mutated once before any is mutated twice."""
    slots = list(tool.slots(arguments))
    rng.shuffle(slots)
    yield Mutation("an unexpected field", (UNEXPECTED_FIELD,), arguments | {UNEXPECTED_FIELD: "text"})
    for batch in zip_longest(*(_mutate_slot(slot, arguments) for slot in slots)):
        yield from filter(None, batch)


def _mutate_slot(slot: Slot, arguments: Json) -> Iterator[Mutation]:
    def with_slot_value(value: Any) -> Json:
        changed: Json = with_value(arguments, slot.place, value)
        return changed

    current = value_at(arguments, slot.place)
    if slot.words[-1] in _ID_WORDS and type(current) in (str, int) and not slot.enum_values:
        yield Mutation(UNKNOWN_ID, slot.place, with_slot_value(_unknown_id(current)))
    if slot.required and current is not None:
        yield Mutation("a missing field", slot.place, without_value(arguments, slot.place))
    for description, value in _bad_values(slot, current):
        yield Mutation(description, slot.place, with_slot_value(value))


def _unknown_id(known: str | int) -> str | int:
    """Return an id that has the form of a known one, and that no record has."""
    if isinstance(known, int) or known.isdecimal():
        return type(known)(987_654)
    is_generated = re.search(r"\d", known) and not REFERENCE.search(known)
    return re.sub(r"\d", lambda digit: "8" if digit[0] == "9" else "9", known) if is_generated else "unknown"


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
