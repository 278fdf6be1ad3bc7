"""Generate the JSON Schema of `toolvet.yaml`, for editors, from the types that the file is read into."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from toolvet.config.binding import fields_by_key
from toolvet.config.config_file import VERSION, ConfigFile
from toolvet.config.section import Section


def json_schema() -> dict[str, Any]:
    definitions = msgspec.json.schema(ConfigFile)["$defs"]
    del definitions["Location"]
    for section in _all_subclasses(Section):
        if section.__module__.startswith("toolvet.config.") and section.__name__ in definitions:
            _complete_definition(definitions[section.__name__], section)
    root: dict[str, Any] = definitions.pop(ConfigFile.__name__)
    root["properties"]["version"] = {"const": VERSION}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "toolvet.yaml"}
    return root | head | {"$defs": definitions}


def _all_subclasses(base: type[Struct]) -> Iterator[type[Struct]]:
    for section in base.__subclasses__():
        yield section
        yield from _all_subclasses(section)


def _complete_definition(definition: dict[str, Any], section: type[Struct]) -> None:
    keys, docstrings = fields_by_key(section), dict(_field_docstrings(section))
    definition.pop("description", None)
    properties = definition["properties"]
    for key in list(properties):
        if key in keys:
            properties[key] = _widen_schema(properties[key])
            if docstring := docstrings.get(keys[key].name):
                properties[key]["description"] = " ".join(docstring.split())
        elif key != section.__struct_config__.tag_field:
            del properties[key]


def _widen_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Widen a schema to what the loader accepts: unquoted text, and a key with no value for a list or mapping."""
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = _widen_schema(schema[keyword])
    if "anyOf" in schema:
        return schema | {"anyOf": [_widen_schema(option) for option in schema["anyOf"]]}
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if schema.get("type") == "string" and not schema.keys() & {"pattern", "format"}:
        return schema | {"type": ["string", "number", "boolean"]}
    return schema | {"type": [schema["type"], "null"]} if schema.get("type") in ("array", "object") else schema


def _field_docstrings(section: type[Struct]) -> Iterator[tuple[str, str]]:
    """Yield the name and the docstring of each field. They are parsed from the source, since Python drops them."""
    for owner in reversed([each for each in section.__mro__ if issubclass(each, Section)]):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                    yield name, docstring
