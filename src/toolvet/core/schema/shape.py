"""Infer the shape of JSON values: the structure that stays the same when the data changes.

A shape holds types and the names of members, never a value. It is widened by each further sample, and written as one
line for each JSON pointer, so that a change to it is easy to read in a diff.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from toolvet.core.schema.data_keys import find_data_keys
from toolvet.core.schema.refs import escape
from toolvet.core.wire import Json

MAX_DEPTH = 32
"""Nothing is locked below this depth."""
MAX_FIELDS = 256
"""An object with more members than this is treated as a map."""

ITEMS, VALUES, INSIDE_JSON = "*", "{*}", "(json)"
"""The steps to an array's items, to the values of a map, and into a string that holds JSON."""
ABSENT, ANY, JSON_STRING = "absent", "any", "json"
MASKED = "[masked:"
"""The prefix of the string that a trace stores in place of a masked value of any type."""
_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
_KNOWN_TYPES = frozenset({*_TYPES.values(), "object", ABSENT, ANY, JSON_STRING})
_SPECIAL_STEPS = (ITEMS, VALUES, INSIDE_JSON)
_OPENS_JSON = re.compile(r'\s*"?\s*[\[{]')


class Shape(Struct):
    """The types seen at one position in JSON values, and the shapes below it.

    An empty shape means that no value was seen there, as for the items of an array that was always empty.
    """

    types: set[str] = field(default_factory=set)
    children: dict[str, "Shape"] = field(default_factory=dict)
    """The shapes one level down, keyed by a member's escaped name or by one of the special steps."""

    @property
    def fields(self) -> dict[str, "Shape"]:
        return {step: shape for step, shape in self.children.items() if step not in _SPECIAL_STEPS}

    @property
    def type_text(self) -> str:
        return "|".join(sorted(self.types, key=lambda name: (name in (ABSENT, "null"), name)))

    def widen(self, other: "Shape") -> "Shape":
        """Widen this shape in place to allow all that `other` allows. `other` must not be used afterwards."""
        if "object" in self.types and "object" in other.types:
            self._reconcile_fields(other)
        self.types |= other.types
        for step, shape in other.children.items():
            self.children[step] = self.children[step].widen(shape) if step in self.children else shape
        if {"string", JSON_STRING} <= self.types:  # Some samples are plain strings, so the JSON was chance.
            self.types.remove(JSON_STRING)
            self.children.pop(INSIDE_JSON, None)
        if ANY in self.types:
            self.types, self.children = self.types & {ANY, ABSENT}, {}
        return self

    def convert_to_map(self) -> None:
        """Merge the shapes of all named members into one shape for the values of a map."""
        for step in self.fields:
            self.children[VALUES] = self.children.get(VALUES, Shape()).widen(self.children.pop(step))
            self.children[VALUES].types.discard(ABSENT)

    def allow_any_at(self, pointer: str) -> None:
        """Allow any value, or none, at this pointer. The pointer may leave out the step into a string of JSON."""
        if not pointer:
            self.types, self.children = {ANY, ABSENT}, {}
        elif INSIDE_JSON in self.children and not pointer.startswith(f"/{INSIDE_JSON}"):
            self.children[INSIDE_JSON].allow_any_at(pointer)
        else:
            step, slash, rest = pointer[1:].partition("/")
            for name, shape in self.children.items():
                if step in (name, ITEMS):
                    shape.allow_any_at(slash + rest)

    def lines(self, pointer: str) -> Iterator[tuple[str, str]]:
        yield pointer, self.type_text
        for step in sorted(self.children):
            yield from self.children[step].lines(f"{pointer}/{step}")

    @classmethod
    def from_lines(cls, lines: Iterable[tuple[str, str]]) -> "Shape":
        root = cls()
        for pointer, types in lines:
            shape, steps = root, pointer.split("/")[1:]
            if len(steps) > MAX_DEPTH + 1 or not _KNOWN_TYPES.issuperset(types.split("|")):
                raise ValueError(f'"{pointer}": "{types}" is not a valid entry of a reply shape')
            for step in steps:
                shape = shape.children.setdefault(step, cls())
            shape.types = set(types.split("|"))
        return root

    def _reconcile_fields(self, other: "Shape") -> None:
        fields, other_fields = self.fields, other.fields
        is_map = any(VALUES in shape.children and not shape.fields for shape in (self, other))
        if len(fields.keys() | other_fields.keys()) > MAX_FIELDS or (
            (is_map or _share_few_keys(fields, other_fields))
            and have_same_structure([*fields.values(), *other_fields.values()])
        ):
            self.convert_to_map()
            other.convert_to_map()
            return
        for step in fields.keys() ^ other_fields.keys():
            (fields.get(step) or other_fields[step]).types.add(ABSENT)


def infer(value: Any, depth: int = 0, name: str = "") -> Shape:
    if depth >= MAX_DEPTH or (isinstance(value, str) and value.startswith(MASKED)):
        return Shape({ANY})
    if isinstance(value, dict):
        return _infer_object(value, depth + 1, name)
    if isinstance(value, list):
        return Shape({"array"}, {ITEMS: infer_all(value, depth + 1)} if value else {})
    if isinstance(value, str) and (inner := parse_embedded_json(value)) is not None:
        return Shape({JSON_STRING}, {INSIDE_JSON: infer(inner, depth + 1)})
    return Shape({_TYPES[type(value)]})


def infer_all(values: Iterable[Any], depth: int = 0) -> Shape:
    shape, last = Shape(), None
    for value in values:
        if (signature := _flat_signature(value)) is None or signature != last:
            shape.widen(infer(value, depth))
        last = signature
    return shape


def parse_embedded_json(text: str) -> Json | list[Any] | None:
    """Return the object or array that a text consists of, even if it was encoded twice, or else None."""
    if not _OPENS_JSON.match(text):
        return None
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
    return parse_embedded_json(value) if isinstance(value, str) else value


def have_same_structure(shapes: list[Shape]) -> bool:
    """Whether these shapes have the same types and member names, as the values of one map would."""
    return len({(frozenset(shape.types - {ABSENT}), frozenset(shape.fields)) for shape in shapes}) <= 1


def _infer_object(members: Json, depth: int, name: str) -> Shape:
    map_keys = set(members) if len(members) > MAX_FIELDS else find_data_keys(members, name)
    field_shapes = {_key_to_step(key): infer(item, depth, key) for key, item in members.items() if key not in map_keys}
    shape = Shape({"object"}, field_shapes)
    if map_keys:
        shape.children[VALUES] = infer_all((item for key, item in members.items() if key in map_keys), depth)
    return shape


def _key_to_step(key: str) -> str:
    return f"~{key}" if key in _SPECIAL_STEPS else escape(key)


def _share_few_keys(fields: dict[str, Shape], other_fields: dict[str, Shape]) -> bool:
    """Whether two samples share few keys. That suggests a map, since optional members leave most names in place."""
    return len(fields.keys() & other_fields.keys()) * 2 < min(len(fields), len(other_fields))


def _flat_signature(value: Any) -> object:
    """Return the keys and types of a flat value, or None if it is nested.

    Neighbouring rows of a table have equal signatures, so only the first of them needs to be inferred.
    """
    members = value.values() if isinstance(value, dict) else [value]
    if any(isinstance(item, dict | list) or (isinstance(item, str) and _OPENS_JSON.match(item)) for item in members):
        return None
    return list(value) if isinstance(value, dict) else None, [type(item) for item in members]
