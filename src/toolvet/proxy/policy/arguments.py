"""Check a call's arguments against its tool's schema, and refuse fields that the schema does not mention.

JSON Schema allows undeclared fields by default. But a server may act on one, and no rule was written with it in mind,
so here the schema must allow it with `additionalProperties` or the like. An inner object that declares no field at all
is a free-form value, and passes.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from toolvet.core.schema import Validator, escape, lookup, resolve
from toolvet.core.schema.refs import REFERENCES, children
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json, as_object
from toolvet.proxy.policy.messages import find_look_alike

_COMBINING_KEYWORDS = frozenset({"allOf", "then", "else", "dependentSchemas", "dependencies"})
_BRANCH_KEYWORDS = frozenset({"anyOf", "oneOf"})
_EXTRA_FIELD_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
_CONTAINER_TYPES = frozenset({dict, list})


class ArgumentValidator:
    """Checks arguments against one input schema. Both creating and using it can raise `UnusableSchema`."""

    def __init__(self, schema: Any) -> None:
        self._schema = _with_defaults_optional(as_object(schema))
        self._validator = Validator(self._schema)
        self._declared = as_object(self._schema.get("properties")).keys()

    def find_problem(self, arguments: Json, allow_extra: bool = False) -> str | None:
        """Say what is wrong with the arguments, or return None. `allow_extra` accepts undeclared fields."""
        if not self._validator.is_valid(arguments):
            return "; ".join(one_line(str(problem)) for problem in self._validator.problems(arguments)[:3])
        if arguments.keys() <= self._declared and _CONTAINER_TYPES.isdisjoint(map(type, arguments.values())):
            return None
        return next(self._find_unexpected_fields(arguments, [self._schema], "", allow_extra), None)

    def locate_problems(self, arguments: Json) -> str:
        """Say where the arguments break the schema, without quoting any of their values."""
        return "; ".join(
            one_line(
                str(problem)
                if problem.keyword == "required"
                else f"{problem.pointer or '/'} breaks `{problem.keyword}`"
            )
            for problem in self._validator.problems(arguments)[:3]
        )

    def _find_unexpected_fields(self, value: Any, schemas: list[Any], pointer: str, allow_extra: bool) -> Iterator[str]:
        if type(value) not in _CONTAINER_TYPES:
            return
        applicable = list(self._applicable_schemas(value, schemas, set()))
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._find_unexpected_fields(
                    item, list(_item_schemas(applicable, index)), f"{pointer}/{index}", allow_extra
                )
            return
        declared = {name for schema in applicable for name in as_object(schema.get("properties"))}
        if declared and (look_alike := find_look_alike(value, declared)):
            yield look_alike
        is_closed = not allow_extra and (declared or not pointer)
        for name, member in value.items():
            field_schemas, field_pointer = list(_field_schemas(applicable, name)), f"{pointer}/{escape(name)}"
            if is_closed and not field_schemas:
                yield f"the schema has no field {one_line(field_pointer)}.{did_you_mean(name, declared)}".removesuffix(
                    "."
                )
            elif field_schemas:
                yield from self._find_unexpected_fields(member, field_schemas, field_pointer, allow_extra)

    def _applicable_schemas(self, value: Any, schemas: list[Any], seen: set[int]) -> Iterator[Json]:
        """Yield these schemas, and each of their subschemas that applies to the same value."""
        for schema in schemas:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                subschemas = [lookup(self._schema, schema.get(keyword)) for keyword in REFERENCES]
                subschemas += [child for _, child in children(schema, _COMBINING_KEYWORDS)]
                subschemas += [
                    child for _, child in children(schema, _BRANCH_KEYWORDS) if self._may_match(value, child)
                ]
                yield from self._applicable_schemas(value, subschemas, seen)

    def _may_match(self, value: Any, branch: Json) -> bool:
        """Whether the value could match this branch. The fields of a branch that it cannot match are undeclared."""
        branch, members = resolve(self._schema, branch), as_object(value)
        fields = {name: as_object(field) for name, field in as_object(branch.get("properties")).items()}
        required = branch.get("required") or ()
        return all(name in members for name in required) and all(
            members[name] == field.get("const", members[name]) and members[name] in field.get("enum", [members[name]])
            for name, field in fields.items()
            if name in members
        )


def _field_schemas(applicable: list[Json], name: str) -> Iterator[Any]:
    for schema in applicable:
        matching = [child for key, child in as_object(schema.get("properties")).items() if key == name]
        matching += [
            child for key, child in as_object(schema.get("patternProperties")).items() if _matches_pattern(key, name)
        ]
        others = (schema[keyword] for keyword in _EXTRA_FIELD_KEYWORDS if keyword in schema)
        yield from (child for child in matching or others if child is not False)


def _item_schemas(applicable: list[Json], index: int) -> Iterator[Any]:
    for schema in applicable:
        first, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems")
        yield first[index] if isinstance(first, list) and index < len(first) else rest


def _matches_pattern(pattern: str, name: str) -> bool:
    """Match a regular expression with the validator's engine, whose running time is bounded."""
    return _compile_pattern(pattern).is_valid(name)


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> Validator:
    return Validator({"pattern": pattern})


def _with_defaults_optional(schema: Json) -> Json:
    """Make parameters with a default optional: real servers list them as required, and accept their absence."""
    required, fields = schema.get("required"), as_object(schema.get("properties"))
    if not isinstance(required, list):
        return schema
    return schema | {"required": [name for name in required if "default" not in as_object(fields.get(str(name)))]}
