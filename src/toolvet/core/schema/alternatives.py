"""Normalize a schema to the values that it allows, however it is written.

References, `allOf`, unions and lists of types are expanded into alternatives of one type each. Only the top level is
expanded: members and items stay as written until they are needed, so a cyclic schema costs nothing more.
"""

import json
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from toolvet.core.schema.cost import MAX_CHAIN
from toolvet.core.schema.refs import REFERENCES, UnusableSchema, lookup
from toolvet.core.wire import Json, as_object

MAX_ALTERNATIVES = 2_000
MAX_STEPS = 100_000

Subschemas = tuple[Any, ...]
"""Subschemas that all apply to one value, the outermost first. An empty tuple allows anything."""

TYPES = ("object", "array", "string", "number", "boolean", "null")
KEYWORDS_BY_TYPE = {
    "object": {"properties", "required", "additionalProperties", "minProperties", "maxProperties"},
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"},
    "string": {"minLength", "maxLength", "pattern"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_ALL_VALUES: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
_SIZE_SUFFIXES = {"object": "Properties", "array": "Items", "string": "Length"}
# Generators write the range of the language's integers as bounds, which no caller can tell from having none.
_MAX_SAFE_INTEGER = 2**53 - 1


class Alternative:
    """The values of one JSON type that all the subschemas in `parts` allow."""

    def __init__(self, type: str, parts: tuple[Json, ...]) -> None:
        self.type = type
        self.parts = parts

    def keyword_values(self, keyword: str) -> list[Any]:
        """Return the keyword's value from each subschema that has it, the outermost first."""
        return [part[keyword] for part in self.parts if keyword in part]

    @cached_property
    def is_integer(self) -> bool:
        stated = [names for part in self.parts if (names := _type_names(part))]
        only_integers = any("number" not in names for names in stated) or 1 in self.keyword_values("multipleOf")
        return self.type == "number" and only_integers

    @cached_property
    def values(self) -> dict[str, Any] | None:
        """The allowed values, keyed by their JSON text, or None if they are not enumerated."""
        lists = [
            *(each for each in self.keyword_values("enum") if isinstance(each, list)),
            *([c] for c in self.keyword_values("const")),
        ]
        lists += [_ALL_VALUES[self.type]] if self.type in _ALL_VALUES else []
        keyed = [{value_key(value): value for value in each if type_of(value) == self.type} for each in lists]
        return {key: value for key, value in keyed[0].items() if all(key in k for k in keyed)} if keyed else None

    def bound(self, side: str) -> tuple[str, float, bool]:
        """Return the tightest bound on the side `min` or `max`: its keyword, its number and whether it is exclusive."""
        sign = 1 if side == "min" else -1
        keyword = side + _SIZE_SUFFIXES.get(self.type, "imum")
        bounds = [(keyword, 0 if side == "min" and self.type in _SIZE_SUFFIXES else -sign * math.inf, False)]
        for name, number, excluded in self._stated_bounds(keyword):
            if self.is_integer:
                rounded = math.floor(sign * number) + 1 if excluded else math.ceil(sign * number)
                bounds.append((keyword, sign * rounded, False))
            else:
                bounds.append((name, number, excluded))
        return max(bounds, key=lambda bound: (sign * bound[1], bound[2]))

    def _stated_bounds(self, keyword: str) -> Iterator[tuple[str, float, bool]]:
        exclusive = f"exclusive{keyword.title()}"
        for part in self.parts:
            for name in (keyword, exclusive):
                if type(number := part.get(name)) in (int, float) and abs(part[name]) < _MAX_SAFE_INTEGER:
                    excluded = name == exclusive or part.get(exclusive) is True  # Draft 4 uses a boolean.
                    yield exclusive if excluded else keyword, number or 0, excluded

    @cached_property
    def members(self) -> dict[str, Subschemas]:
        members: dict[str, Subschemas] = {}
        for properties in self.keyword_values("properties"):
            for name, schema in as_object(properties).items():
                members[name] = (*members.get(name, ()), schema)
        return {name: parts for name, parts in members.items() if not any(part is False for part in parts)}

    @cached_property
    def required(self) -> set[str]:
        lists = [names for names in self.keyword_values("required") if isinstance(names, list)]
        return {name for names in lists for name in names if isinstance(name, str)}

    @property
    def additional_members(self) -> Subschemas:
        return (*self.keyword_values("additionalProperties"), *self.keyword_values("unevaluatedProperties"))

    @property
    def tuple_length(self) -> int:
        return max((len(_item_schemas(part)[0]) for part in self.parts), default=0)

    def item(self, index: int) -> Subschemas:
        found = (first[index] if index < len(first) else rest for first, rest in map(_item_schemas, self.parts))
        return tuple(schema for schema in found if schema is not None)


class RootSchema:
    """A root schema, with caches for its references and alternatives, and a limit on the work spent on it."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._targets: dict[str, Any] = {}
        self._expanded: dict[int, list[tuple[Json, ...]]] = {}
        self._steps = 0

    def count_steps(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise UnusableSchema("limit", f"comparing it takes more than the limit of {MAX_STEPS:,} steps")

    def alternatives(self, parts: Subschemas) -> list[Alternative]:
        found = [Alternative(name, each) for each in self._all_of(parts, ()) for name in _allowed_types(each)]
        self.count_steps(len(found))
        return [alternative for alternative in found if alternative.values != {}]

    def resolve_reference(self, reference: object) -> Any:
        if str(reference) not in self._targets:
            self._targets[str(reference)] = lookup(self.root, reference)
        return self._targets[str(reference)]

    def _all_of(self, schemas: Iterable[Any], chain: tuple[int, ...]) -> list[tuple[Json, ...]]:
        product: list[tuple[Json, ...]] = [()]
        for schema in schemas:
            product = _cross_product(product, self._expand_cached(schema, chain))
        return product

    def _expand_cached(self, schema: Any, chain: tuple[int, ...]) -> list[tuple[Json, ...]]:
        if schema is False or as_object(schema).get("not") in ({}, True):
            return []
        if not isinstance(schema, dict) or id(schema) in chain:
            return [()]
        if len(chain) > MAX_CHAIN:
            raise UnusableSchema("limit", f"it chains more than the limit of {MAX_CHAIN} references")
        if id(schema) not in self._expanded:
            self._expanded[id(schema)] = self._expand(schema, (*chain, id(schema)))
        return self._expanded[id(schema)]

    def _expand(self, schema: Json, chain: tuple[int, ...]) -> list[tuple[Json, ...]]:
        targets = [self.resolve_reference(schema[keyword]) for keyword in REFERENCES if keyword in schema]
        product = _cross_product([(schema,)], self._all_of([*targets, *_get_list(schema, "allOf")], chain))
        for keyword in ("anyOf", "oneOf"):
            if branches := _get_list(schema, keyword):
                product = _cross_product(
                    product, [each for branch in branches for each in self._expand_cached(branch, chain)]
                )
        return product


def type_of(value: Any) -> str:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    return names.get(type(value), "number")


def value_key(value: Any) -> str:
    """Return a key that is equal for equal JSON values: unlike in Python, `true` is not 1, but 1.0 is."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True)


def _cross_product(left: list[tuple[Json, ...]], right: list[tuple[Json, ...]]) -> list[tuple[Json, ...]]:
    if len(left) * len(right) > MAX_ALTERNATIVES:
        raise UnusableSchema("limit", f"it has more than the limit of {MAX_ALTERNATIVES:,} alternatives for one value")
    return [tuple({id(part): part for part in a + b}.values()) for a in left for b in right]


def _allowed_types(parts: tuple[Json, ...]) -> list[str]:
    stated = [{name.replace("integer", "number") for name in names} for part in parts if (names := _type_names(part))]
    if not stated:  # Infer the type from the keywords: a schema with `properties` means an object.
        return [
            name for name, keywords in KEYWORDS_BY_TYPE.items() if any(keywords & part.keys() for part in parts)
        ] or list(TYPES)
    nullable = any(part.get("nullable") is True for part in parts)
    return [name for name in TYPES if all(name in names for names in stated) or (nullable and name == "null")]


def _type_names(part: Json) -> list[str]:
    stated = part.get("type")
    return [name for name in (stated if isinstance(stated, list) else [stated]) if name in (*TYPES, "integer")]


def _item_schemas(part: Json) -> tuple[list[Any], Any]:
    """Return the schemas of an array's leading items and the schema of the rest, in the keywords of any draft."""
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems")
    return _get_list(part, "prefixItems"), part.get("items", part.get("unevaluatedItems"))


def _get_list(schema: Json, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []
