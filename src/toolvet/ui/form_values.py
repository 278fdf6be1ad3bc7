"""Read a value from a submitted form, and check it against the schema from which the form was built.

Names in a form are made of numbers, because an argument's name may hold any character:

| Name | Holds |
|---|---|
| `field-2` | The third argument |
| `KEY.0` | The first member of an object, or an item of a list |
| `KEY~1` | The second input of a union, which `KEY:as` chooses |
| `KEY:blank` | What to send if nothing is typed |
| `json` | An object whose members override the fields |
| `check` | Whether to refuse what the schema does not allow |
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from toolvet.core.schema import UnusableSchema, Validator, escape
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.ui.forms import FieldInput, FormField, build_fields
from toolvet.ui.submissions import FieldError

_LEFT_OUT: Any = object()


def read_arguments(schema: Any, form: Mapping[str, str]) -> Json:
    """Raises `FieldError`. A field with nothing in it is left out."""
    overrides = _parse_json("json", "the further arguments", form.get("json", "").strip() or "{}")
    if not isinstance(overrides, dict):
        raise FieldError("json", "the further arguments must be one JSON object.")
    reader = _FormReader(form)
    members = {f"field-{index}": each for index, each in enumerate(build_fields(schema)) if each.name not in overrides}
    arguments: Json = reader.read_object(members, "", is_needed=True) | overrides
    if reader.checks:
        with suppress(UnusableSchema):  # The server's schema is at fault, which must not stop the user's call.
            for problem in Validator(schema).problems(arguments)[:1]:
                where = f'"{one_line(problem.pointer[1:])}"' if problem.pointer else "the form"
                raise FieldError(reader.key_at(problem.pointer), f"{where} does not fit the schema: {problem.message}.")
    return arguments


def input_key(key: str, index: int) -> str:
    return f"{key}~{index}" if index else key


def item_numbers(form: Mapping[str, str], key: str) -> list[int]:
    """Return the numbers of the items that a list has in this form."""
    pattern = re.compile(rf"{re.escape(key)}\.([0-9]{{1,6}})\b")
    return sorted({int(found[1]) for name in form if (found := pattern.match(name))})


class _FormReader:
    def __init__(self, form: Mapping[str, str]) -> None:
        self.checks = bool(form.get("check"))
        self._form = form
        self._keys = {"": "json"}
        """The field from which the value at each JSON pointer was read."""

    def key_at(self, pointer: str) -> str:
        return self._keys.get(pointer) or self.key_at(pointer.rpartition("/")[0])

    def read_object(self, members: dict[str, FormField], pointer: str, is_needed: bool) -> Any:
        """An object that is not needed is left out if all its members are, whatever it requires."""

        def read_members(fill_required: bool) -> Json:
            values = {
                each.name: self._read(each, key, f"{pointer}/{escape(each.name)}", fill_required and each.required)
                for key, each in members.items()
            }
            return {name: value for name, value in values.items() if value is not _LEFT_OUT}

        return read_members(True) if is_needed or read_members(False) else _LEFT_OUT

    def _read(self, field: FormField, field_key: str, pointer: str, is_needed: bool) -> Any:
        chosen = self._form.get(f"{field_key}:as")
        index = next((index for index in range(len(field.inputs)) if str(index) == chosen), 0)
        entry, key, label = field.inputs[index], input_key(field_key, index), f'"{one_line(pointer[1:])}"'
        self._keys[pointer] = key
        if (value := self._read_input(entry, key, pointer, label)) is not _LEFT_OUT:
            return value
        if (blank := self._form.get(f"{field_key}:blank")) in field.blank_values:
            return _parse_json(key, label, blank or "")
        if not is_needed:
            return _LEFT_OUT
        if only_value := field.default or (len(entry.choices) == 1 and next(iter(entry.choices))):
            return _parse_json(key, label, only_value)
        if entry.kind == "object":
            return self.read_object(_member_keys(entry, key), pointer, is_needed=True)
        if entry.kind == "list":
            return []
        if self.checks:
            raise FieldError(key, f"{label} is required.")
        return _LEFT_OUT

    def _read_input(self, entry: FieldInput, key: str, pointer: str, label: str) -> Any:
        text = self._form.get(key, "")
        if entry.kind == "text":
            return text or _LEFT_OUT
        if text.strip():
            return _parse_json(key, label, text, "a number" if entry.kind == "number" else "JSON")
        if entry.kind == "object":
            return self.read_object(_member_keys(entry, key), pointer, is_needed=False)
        items: list[Any] = []
        for number in item_numbers(self._form, key) if entry.kind == "list" else ():
            item = self._read(entry.members[0], f"{key}.{number}", f"{pointer}/{len(items)}", is_needed=False)
            items += [] if item is _LEFT_OUT else [item]
        return items or _LEFT_OUT


def _member_keys(entry: FieldInput, key: str) -> dict[str, FormField]:
    return {f"{key}.{index}": member for index, member in enumerate(entry.members)}


def _parse_json(key: str, label: str, text: str, expected: str = "JSON") -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        detail = f": {error}" if expected == "JSON" else ", written in digits"
        raise FieldError(key, f"{label} must be {expected}{detail}.") from None
