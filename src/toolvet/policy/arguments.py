"""Check a call's arguments against its tool's schema, and refuse fields that the schema does not mention.

JSON Schema allows undeclared fields by default. But a server may act on one, and no rule was written with it in mind,
so here the schema must allow it with `additionalProperties` or the like. An inner object that declares no field at all
is a free-form value, and passes.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from toolvet.policy.messages import look_alike
from toolvet.schema import Validator, escape, lookup, resolve
from toolvet.schema.refs import REFERENCES, children
from toolvet.text import did_you_mean, one_line
from toolvet.wire import Json, as_object

_ALWAYS = frozenset({"allOf", "then", "else", "dependentSchemas", "dependencies"})
_BRANCHES = frozenset({"anyOf", "oneOf"})
_FOR_OTHER_FIELDS = ("additionalProperties", "unevaluatedProperties")
_NESTED = frozenset({dict, list})


class ArgumentCheck:
    """Checks arguments against one input schema. Both creating and using it can raise `UnusableSchema`."""

    def __init__(self, schema: Any) -> None:
        self._schema = _with_defaults_optional(as_object(schema))
        self._validator = Validator(self._schema)
        self._declared = as_object(self._schema.get("properties")).keys()

    def problem(self, arguments: Json, extras: bool = False) -> str | None:
        """Say what is wrong with the arguments, or return None. `allow_extra` accepts undeclared fields."""
        if not self._validator.is_valid(arguments):
            return "; ".join(one_line(str(problem)) for problem in self._validator.problems(arguments)[:3])
        if arguments.keys() <= self._declared and _NESTED.isdisjoint(map(type, arguments.values())):
            return None
        return next(self._unexpected(arguments, [self._schema], "", extras), None)

    def _unexpected(self, value: Any, schemas: list[Any], pointer: str, extras: bool) -> Iterator[str]:
        if type(value) not in _NESTED:
            return
        applied = list(self._applied(value, schemas, set()))
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._unexpected(item, list(_on_item(applied, index)), f"{pointer}/{index}", extras)
            return
        declared = {name for schema in applied for name in as_object(schema.get("properties"))}
        if declared and (alike := look_alike(value, declared)):
            yield alike
        is_closed = not extras and (declared or not pointer)
        for name, member in value.items():
            below, place = list(_on_field(applied, name)), f"{pointer}/{escape(name)}"
            if is_closed and not below:
                yield f"the schema has no field {one_line(place)}.{did_you_mean(name, declared)}".removesuffix(".")
            elif below:
                yield from self._unexpected(member, below, place, extras)

    def _applied(self, value: Any, schemas: list[Any], seen: set[int]) -> Iterator[Json]:
        """Yield these schemas, and each of their subschemas that applies to the same value."""
        for schema in schemas:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                more = [lookup(self._schema, schema.get(keyword)) for keyword in REFERENCES]
                more += [child for _, child in children(schema, _ALWAYS)]
                more += [child for _, child in children(schema, _BRANCHES) if self._may_be(value, child)]
                yield from self._applied(value, more, seen)

    def _may_be(self, value: Any, branch: Json) -> bool:
        """Whether the value could match this branch. The fields of a branch that it cannot match are undeclared."""
        branch, given = resolve(self._schema, branch), as_object(value)
        fields = {name: as_object(field) for name, field in as_object(branch.get("properties")).items()}
        required = branch.get("required") or ()
        return all(name in given for name in required) and all(
            given[name] == field.get("const", given[name]) and given[name] in field.get("enum", [given[name]])
            for name, field in fields.items()
            if name in given
        )


def _on_field(applied: list[Json], name: str) -> Iterator[Any]:
    for schema in applied:
        named = [child for key, child in as_object(schema.get("properties")).items() if key == name]
        named += [child for key, child in as_object(schema.get("patternProperties")).items() if _finds(key, name)]
        others = (schema[keyword] for keyword in _FOR_OTHER_FIELDS if keyword in schema)
        yield from (child for child in named or others if child is not False)


def _on_item(applied: list[Json], index: int) -> Iterator[Any]:
    for schema in applied:
        first, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems")
        yield first[index] if isinstance(first, list) and index < len(first) else rest


def _finds(pattern: str, name: str) -> bool:
    """Match a regular expression with the validator's engine, whose running time is bounded."""
    return _pattern(pattern).is_valid(name)


@lru_cache(maxsize=256)
def _pattern(pattern: str) -> Validator:
    return Validator({"pattern": pattern})


def _with_defaults_optional(schema: Json) -> Json:
    """Make parameters with a default optional: real servers list them as required, and accept their absence."""
    required, fields = schema.get("required"), as_object(schema.get("properties"))
    if not isinstance(required, list):
        return schema
    return schema | {"required": [name for name in required if "default" not in as_object(fields.get(str(name)))]}
