"""Validate a value in the schema's own dialect, offline and at a bounded cost."""

from copy import deepcopy
from functools import lru_cache
from itertools import islice
from typing import Any

from msgspec import Struct

from toolvet.core.schema.cost import ValidationCost
from toolvet.core.schema.javascript_regex import translate_pattern
from toolvet.core.schema.refs import REFERENCES, UnusableSchema, escape, lookup, subschemas
from toolvet.core.text import clip
from toolvet.core.wire import as_object

MAX_PROBLEMS = 20
MAX_BACKTRACKS = 100_000
_DEFAULT_DIALECT = "json-schema.org/draft/2020-12/schema"
_DIALECTS = {
    "json-schema.org/draft-04/schema": "Draft4Validator",
    "json-schema.org/draft-06/schema": "Draft6Validator",
    "json-schema.org/draft-07/schema": "Draft7Validator",
    "json-schema.org/draft/2019-09/schema": "Draft201909Validator",
    _DEFAULT_DIALECT: "Draft202012Validator",
}


class SchemaViolation(Struct, frozen=True):
    """One way in which a value violates a schema."""

    pointer: str
    """A JSON pointer into the value."""
    message: str
    keyword: str
    expected: Any
    """The schema's value for `keyword`."""
    actual: Any

    def __str__(self) -> str:
        return f"{self.pointer}: {self.message}" if self.pointer else self.message


class Validator:
    """Validates values against one schema.

    In every dialect, `format` is only an annotation. The constructor raises `UnusableSchema` for a schema that cannot
    be used. The methods raise it for a value that would cost too much to validate.
    """

    def __init__(self, schema: Any) -> None:
        import jsonschema_rs

        if not isinstance(schema, dict | bool):
            raise UnusableSchema("invalid", "a schema must be an object or a boolean")
        compile_schema = getattr(jsonschema_rs, _validator_class_name(schema))
        _require_local_references(schema)
        self._schema = schema
        self._cost = ValidationCost(schema)
        without_dialect = {k: v for k, v in schema.items() if k != "$schema"} if isinstance(schema, dict) else schema
        self._written_patterns = {translated: written for written, translated in _translations(schema).items()}
        if self._written_patterns:
            without_dialect = _with_translated_patterns(without_dialect)
        try:
            self._compiled = compile_schema(
                without_dialect, offline=True, validate_formats=False, pattern_options=_pattern_options()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            where = _to_pointer(getattr(error, "instance_path", ()))
            raise UnusableSchema("invalid", clip(getattr(error, "message", str(error))), where) from None

    def is_valid(self, value: Any) -> bool:
        self._cost.enforce_limit(value)
        return bool(self._compiled.is_valid(value))

    def problems(self, value: Any) -> list[SchemaViolation]:
        if self.is_valid(value):
            return []
        return [self._to_violation(error) for error in islice(self._compiled.iter_errors(value), MAX_PROBLEMS)]

    def _to_violation(self, error: Any) -> SchemaViolation:
        *parent, keyword = [self._written_patterns.get(step, step) for step in error.schema_path] or [""]
        expected = as_object(lookup(self._schema, f"#{_to_pointer(parent)}")).get(keyword)
        message = error.message
        for translated, written in self._written_patterns.items():
            message = message.replace(translated, written)
        return SchemaViolation(_to_pointer(error.instance_path), clip(message), str(keyword), expected, error.instance)


def _pattern_options() -> Any:
    import jsonschema_rs

    return jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS)


def _translations(schema: Any) -> dict[str, str]:
    """Map each pattern of a schema that the engine accepts only in translation to that translation."""
    written = (
        pattern
        for _, node in subschemas(schema)
        for pattern in (node.get("pattern"), *as_object(node.get("patternProperties")))
        if isinstance(pattern, str) and not _compiles(pattern)
    )
    return {pattern: translated for pattern in written if _compiles(translated := translate_pattern(pattern))}


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    import jsonschema_rs

    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=_pattern_options())
    except ValueError:
        return False
    return True


def _with_translated_patterns(schema: Any) -> Any:
    translations, copy = _translations(schema), deepcopy(schema)
    for _, node in list(subschemas(copy)):
        if isinstance(pattern := node.get("pattern"), str):
            node["pattern"] = translations.get(pattern, pattern)
        if members := as_object(node.get("patternProperties")):
            node["patternProperties"] = {translations.get(key, key): member for key, member in members.items()}
    return copy


def _validator_class_name(schema: Any) -> str:
    label = as_object(schema).get("$schema", _DEFAULT_DIALECT)
    known = _DIALECTS.get(str(label).split("://")[-1].removesuffix("#"))
    if known is None:
        raise UnusableSchema("dialect", f"its dialect {clip(str(label))} is not one that toolvet knows", "/$schema")
    return known


def _require_local_references(schema: Any) -> None:
    for pointer, node in subschemas(schema):
        for reference in filter(None, map(node.get, REFERENCES)):
            if isinstance(reference, str) and not reference.startswith("#") and lookup(schema, reference) is None:
                raise UnusableSchema("remote", f"it refers to {clip(reference)}, which is never fetched", pointer)


def _to_pointer(path: Any) -> str:
    return "".join(f"/{escape(step)}" for step in path)
