"""Build a form from a tool's input schema, and read the tool's arguments from the submitted form."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from toolvet.audit.arguments import DeclaredTool
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json


class FormField(NamedTuple):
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


def build_fields(declaration: Json) -> list[FormField]:
    return [
        FormField(
            key=f"field-{index}",
            name=parameter.name,
            type=parameter.type,
            required=parameter.required and "default" not in parameter.schema,
            description=parameter.description,
            default=json.dumps(parameter.schema["default"]) if "default" in parameter.schema else "",
            choices=[
                json.dumps(choice) for choice in parameter.enum_values or [True, False] * (parameter.type == "boolean")
            ],
        )
        for index, parameter in enumerate(DeclaredTool(declaration).root.members)
    ]


def read_arguments(fields: list[FormField], form: Mapping[str, str]) -> Json:
    """Read a tool's arguments from a form. Empty fields are left out, and the `json` field overrides the others."""
    arguments = {field.name: _parse_field(field, form[field.key]) for field in fields if form.get(field.key)}
    extra = _parse_json("the further arguments", form.get("json") or "{}")
    if not isinstance(extra, dict):
        raise UsageError("the further arguments must be one JSON object.")
    return arguments | extra


def _parse_field(field: FormField, text: str) -> Any:
    return text if field.type == "string" and not field.choices else _parse_json(f'"{one_line(field.name)}"', text)


def _parse_json(label: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{label} must be JSON: {error}") from None
