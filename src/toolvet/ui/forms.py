"""Describe the form for a JSON Schema as a tree of fields.

Schemas come from servers, so they may be cyclic, huge or invalid. Whatever has no field of its own is typed as JSON.
"""

import json
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from toolvet.core.schema import resolve
from toolvet.core.wire import Json, as_object

MAX_DEPTH = 5
MAX_FIELDS = 500
_MAX_ALTERNATIVES = 20
_UNION_KEYWORDS = ("anyOf", "oneOf")

InputKind = Literal["text", "number", "choice", "object", "list", "json"]


@dataclass(frozen=True)
class FieldInput:
    """One way to enter a field's value. A union has one for each of its types."""

    kind: InputKind
    label: str
    choices: dict[str, str] = field(default_factory=dict)
    """The label of each allowed value, by its JSON text."""
    members: list["FormField"] = field(default_factory=list)
    """An object's members, or the one field that each item of a list repeats."""


@dataclass(frozen=True)
class FormField:
    """An argument, a member of an object, or an item of a list."""

    name: str
    required: bool
    description: str
    default: str
    inputs: list[FieldInput]
    blank_values: list[str]
    """The JSON texts of the values that cannot be typed into it: null, and an empty string, list or object."""


def build_fields(schema: Any) -> list[FormField]:
    """Return a field for each member of an object's schema. If it is a union, each branch's members are optional."""
    builder = _FieldBuilder(as_object(schema))
    branches = builder.alternatives(schema)
    properties: Json = {}
    for branch in branches:
        for name, member in _properties(branch).items():
            differs = properties.get(name, member) != member
            properties[name] = {"anyOf": [properties[name], member]} if differs else member
    required = [name for name in properties if all(name in _required(branch) for branch in branches)]
    return builder.members({"properties": properties, "required": required}, depth=0)


class _FieldBuilder:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps_left = 10 * MAX_FIELDS
        self._fields_left = MAX_FIELDS

    def members(self, schema: Json, depth: int) -> list[FormField]:
        properties, required = _properties(schema), _required(schema)
        self._fields_left -= len(properties)
        return [self._build_field(name, member, name in required, depth) for name, member in properties.items()]

    def alternatives(self, schema: Any, depth: int = 0) -> list[Json]:
        """Reduce a schema to plain ones that have no reference, no `allOf`, no union and at most one type."""
        schema = resolve(self._root, schema)
        self._steps_left -= bool(depth)
        own = {key: value for key, value in schema.items() if key not in ("allOf", *_UNION_KEYWORDS)}
        plain = [own | {"type": each} for each in _as_list(own.get("type"))] or [own]
        if depth > MAX_DEPTH or self._steps_left < 0:
            return plain
        unions = [[part] for part in _as_list(schema.get("allOf"))]
        for union in unions + [_as_list(schema.get(keyword)) for keyword in _UNION_KEYWORDS]:
            branches = [each for branch in union for each in self.alternatives(branch, depth + 1)]
            merged = (_merge(branch, each) for each in plain for branch in branches)
            plain = [*islice(merged, max(len(branches), _MAX_ALTERNATIVES))] or plain
        return plain

    def _build_field(self, name: str, schema: Any, required: bool, depth: int) -> FormField:
        declared, alternatives = resolve(self._root, schema), self.alternatives(schema)
        listed = [each for each in alternatives if _allowed_values(each)]
        others = [each for each in alternatives if not _allowed_values(each) and each.get("type") != "null"]
        inputs = [made for each in others[:_MAX_ALTERNATIVES] for made in self._build_inputs(each, depth)]
        if listed:
            inputs.insert(len(inputs) * (alternatives[0] not in listed), _build_choice(listed))
        inputs = [each for index, each in enumerate(inputs) if each not in inputs[:index]]
        blanks = [_empty_value(each, required) for each in inputs]
        is_nullable = declared.get("nullable") is True or any(each.get("type") == "null" for each in alternatives)
        described = next((each for each in (declared, *alternatives) if each.get("description")), {})
        title = str(declared.get("title", ""))
        return FormField(
            name=name,
            required=required,
            description=str(described.get("description", title * _adds_to_name(title, name))),
            default=_to_json(declared["default"]) if "default" in declared else "",
            inputs=inputs or [FieldInput("json", "JSON")],
            blank_values=[*dict.fromkeys(filter(None, blanks)), *["null"] * is_nullable],
        )

    def _build_inputs(self, schema: Json, depth: int) -> list[FieldInput]:
        implied = "object" if "properties" in schema else "array" if "items" in schema else None
        declared = schema.get("type", implied)
        may_nest = depth < MAX_DEPTH and self._fields_left > 0
        match declared:
            case "string":
                return [FieldInput("text", f"string ({schema['format']})" if "format" in schema else "string")]
            case "integer" | "number":
                return [FieldInput("number", declared)]
            case "object" if may_nest and schema.get("properties"):
                members = self.members(schema, depth + 1)
                names = ", ".join(_describe_member(member) for member in members[:3]) + ", …" * (len(members) > 3)
                return [FieldInput("object", f"{{{names}}}", members=members)]
            case "array" if may_nest and not schema.get("prefixItems") and not isinstance(schema.get("items"), list):
                self._fields_left -= 1
                return [
                    FieldInput("list", "list", members=[self._build_field("", schema.get("items"), False, depth + 1)])
                ]
            case "object" | "array":
                return [FieldInput("json", f"{declared} as JSON")]
        return [FieldInput("text", "string"), FieldInput("json", "JSON")]


def _empty_value(entry: FieldInput, required: bool) -> str | None:
    """A required list or object is sent even if it is empty, so only an optional one needs the choice."""
    if entry.kind == "text":
        return '""'
    may_be_empty = entry.kind == "list" or not any(member.required for member in entry.members)
    return {"list": "[]", "object": "{}"}.get(entry.kind) if may_be_empty and not required else None


def _build_choice(schemas: list[Json]) -> FieldInput:
    choices = {}
    for schema in schemas:
        values = _allowed_values(schema)
        titles = [schema.get("title")] if "const" in schema and len(schemas) > 1 else _as_list(schema.get("enumNames"))
        for index, value in enumerate(values):
            title = titles[index] if index < len(titles) else None
            choices[_to_json(value)] = _to_json(value) + f" ({title})" * bool(title)
    return FieldInput("choice", "boolean" if [*choices] == ["true", "false"] else "choice", choices)


def _describe_member(member: FormField) -> str:
    """Name a member, with its value if it can have only one, since that tells the branches of a union apart."""
    choices = [*member.inputs[0].choices]
    return f"{member.name}: {choices[0]}" if len(choices) == 1 else member.name


def _adds_to_name(title: str, name: str) -> bool:
    return title.lower().replace(" ", "") != name.lower().replace("_", "")


def _allowed_values(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return _as_list(schema.get("enum")) or [True, False] * (schema.get("type") == "boolean")


def _merge(branch: Json, parent: Json) -> Json:
    merged = parent | branch
    if "properties" in merged:
        merged["properties"] = as_object(parent.get("properties")) | as_object(branch.get("properties"))
    return merged | {"required": [*dict.fromkeys(_required(parent) + _required(branch))]}


def _properties(schema: Json) -> Json:
    declared = as_object(schema.get("properties"))
    return declared | {name: {} for name in _required(schema) if name not in declared}


def _required(schema: Json) -> list[str]:
    return [name for name in _as_list(schema.get("required")) if isinstance(name, str)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
