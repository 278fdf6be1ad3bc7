"""Build a form from a tool's input schema, and read the tool's arguments from the submitted form."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from toolvet.audit.arguments import Tool
from toolvet.errors import UsageError
from toolvet.text import one_line
from toolvet.wire import Json


class Field(NamedTuple):
    """The form field for one argument of a tool."""

    key: str
    """The field's name in the form. It is generated, because an argument's name may hold any character."""
    name: str
    type: str
    required: bool
    description: str
    default: str
    choices: list[str]
    """The allowed values, each as JSON text."""


def fields_of(declaration: Json) -> list[Field]:
    return [
        Field(
            key=f"field-{index}",
            name=slot.name,
            type=slot.type,
            required=slot.required and "default" not in slot.schema,
            description=slot.description,
            default=json.dumps(slot.schema["default"]) if "default" in slot.schema else "",
            choices=[json.dumps(choice) for choice in slot.choices or [True, False] * (slot.type == "boolean")],
        )
        for index, slot in enumerate(Tool(declaration).root.members)
    ]


def arguments_of(fields: list[Field], form: Mapping[str, str]) -> Json:
    """Read a tool's arguments from a form. Empty fields are left out, and the `json` field overrides the others."""
    given = {each.name: _value(each, form[each.key]) for each in fields if form.get(each.key)}
    further = _parsed("the further arguments", form.get("json") or "{}")
    if not isinstance(further, dict):
        raise UsageError("the further arguments must be one JSON object.")
    return given | further


def _value(field: Field, text: str) -> Any:
    return text if field.type == "string" and not field.choices else _parsed(f'"{one_line(field.name)}"', text)


def _parsed(what: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what} must be JSON: {error}") from None
