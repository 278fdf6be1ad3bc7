"""Convert a parsed YAML tree into typed sections, with errors that name the line of an invalid value.

msgspec does the validation. It is given one value at a time, from the leaves up, because its own errors name neither a
line nor a mapping's key. Walking the tree together with the types also shows where a string is expected, so `args:
[--port, 8080]` needs no quotes.
"""

import os
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from toolvet.config.section import Origin, TableCell
from toolvet.config.source import error_at
from toolvet.config.yaml_tree import YamlNode
from toolvet.core.errors import UsageError
from toolvet.core.results import Location
from toolvet.core.text import did_you_mean, one_line

_SEQUENCES = (list, tuple, set, frozenset)
_ERROR_REWORDINGS = {
    " | null": "",
    "`object`": "keys with values",
    "`array`": "a list",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`null`": "nothing",
    "`date`": "a date such as 2027-03-01",
    "Invalid RFC3339 encoded date": "expected a date such as 2027-03-01",
    "Expected": "expected",
}


class YamlBinder:
    """Converts the nodes of one YAML file to the types that are expected of them."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path = path
        self._file = os.path.relpath(path, folder)

    def bind(self, node: YamlNode, expected: Any, key_path: str = "") -> Any:
        """Convert the node to the type, or raise a `UsageError` that names the file, the line and the key."""
        if node.text == "" and node.value is None:
            node = _as_empty_collection(node, expected)
        if isinstance(node.value, dict):
            value = self._bind_mapping(node, expected, key_path)
        elif isinstance(node.value, list):
            value = self._bind_sequence(node, expected, key_path)
        else:
            value = self._bind_scalar(node, expected, key_path)
        return self._convert(value, expected, node, key_path)

    def _bind_mapping(self, node: YamlNode, expected: Any, key_path: str) -> Any:
        if sections := _union_members(expected, _is_section):
            return self._bind_section(node, self._choose_by_tag(node, sections, key_path), key_path)
        for option in _union_members(expected, lambda option: get_origin(option) is dict):
            item = get_args(option)[1]
            return {key: self.bind(member, item, _child_path(key_path, key)) for key, member in node.value.items()}
        return node.to_json()

    def _bind_sequence(self, node: YamlNode, expected: Any, key_path: str) -> Any:
        for option in _union_members(expected, lambda option: get_origin(option) in _SEQUENCES):
            item, *others = get_args(option)
            if others in ([], [...]):
                return [self.bind(each, item, f"{key_path}[{index}]") for index, each in enumerate(node.value)]
        return node.to_json()

    def _bind_scalar(self, node: YamlNode, expected: Any, key_path: str) -> Any:
        if expected == TableCell and type(node.value) in (int, float) and str(node.value) != node.text:
            return node.text
        options = _union_members(expected)
        if node.value is None and (NoneType in options or node.text == ""):
            return None
        if str in options and type(node.value) not in options and not (type(node.value) is int and float in options):
            return node.text
        choices = [choice for option in options for choice in _allowed_values(option)]
        if choices and node.value not in choices and all(_allowed_values(each) or each is NoneType for each in options):
            raise self._invalid_choice_error(node, choices, key_path)
        return node.value

    def _choose_by_tag(self, node: YamlNode, sections: list[type[Struct]], key_path: str) -> type[Struct]:
        """Choose among the members of a tagged union by the node's tag."""
        key = sections[0].__struct_config__.tag_field
        if key is None:
            return sections[0]
        by_tag = {section.__struct_config__.tag: section for section in sections}
        tag = node.member(key)
        if tag is None:
            raise self._error_at(node, key_path, f'"{key}" is missing. It is one of {", ".join(map(str, by_tag))}')
        if tag.text is None or tag.value not in by_tag:
            raise self._invalid_choice_error(tag, list(by_tag), _child_path(key_path, key))
        return by_tag[tag.value]

    def _bind_section(self, node: YamlNode, section: type[Struct], key_path: str) -> Struct:
        keys = fields_by_key(section)
        values: dict[str, Any] = {}
        for key, member in node.value.items():
            if key == "when" and key in keys and member.text == "":
                raise self._error_at(
                    member, key_path, '"when" is empty. Write a condition, or remove it to mean "always"'
                )
            if key in keys:
                values[key] = self.bind(member, keys[key].type, _child_path(key_path, key))
            elif key == section.__struct_config__.tag_field:
                values[key] = member.value
            else:
                advice = did_you_mean(key, keys) or f" The keys here are {', '.join(keys)}."
                raise self._error_at(member, key_path, f'unknown key "{one_line(key)}".{advice}')
        for key, field in keys.items():
            if field.required and key not in values:
                raise self._error_at(node, key_path, f'"{key}" is missing')
        origin_keys = {field.encode_name for field in _fields(section)} - keys.keys()
        instance: Struct = self._convert(
            values | dict.fromkeys(origin_keys, Location(self._file, node.line)), section, node, key_path
        )
        return instance

    def _convert(self, value: Any, expected: Any, node: YamlNode, key_path: str) -> Any:
        try:
            return msgspec.convert(value, expected, str_keys=True)
        except msgspec.ValidationError as error:
            message = str(error) if error.__cause__ else _reword_error(str(error), node, expected)
            raise self._error_at(node, key_path, message) from None
        except UsageError as error:
            raise self._error_at(node, key_path, str(error)) from None

    def _invalid_choice_error(self, node: YamlNode, choices: list[Any], key_path: str) -> UsageError:
        text, allowed = node.text or "", [str(choice) for choice in choices]
        return self._error_at(
            node, key_path, f'"{one_line(text)}" is not one of {", ".join(allowed)}.{did_you_mean(text, allowed)}'
        )

    def _error_at(self, node: YamlNode, key_path: str, message: str) -> UsageError:
        return error_at(self._path, node.line, f"{key_path}: {message}" if key_path else message)


def fields_by_key(section: type[Struct]) -> dict[str, FieldInfo]:
    """Return the fields of a section that a user can write, by their key in the file."""
    return {field.encode_name: field for field in _fields(section) if field.type != Origin}


@cache
def _fields(section: type[Struct]) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(section)


def _union_members(expected: Any, predicate: Callable[[Any], bool] = lambda _: True) -> list[Any]:
    """Return the members of a union, or the type itself if it is no union, without `Annotated` constraints."""
    if get_origin(expected) is Annotated:
        return _union_members(get_args(expected)[0], predicate)
    if get_origin(expected) in (Union, UnionType):
        return [option for member in get_args(expected) for option in _union_members(member, predicate)]
    return [expected] if predicate(expected) else []


def _is_section(option: Any) -> bool:
    return isinstance(option, type) and issubclass(option, Struct)


def _allowed_values(option: Any) -> list[Any]:
    if isinstance(option, type) and issubclass(option, Enum):
        return [member.value for member in option]
    return list(get_args(option)) if get_origin(option) is Literal else []


def _as_empty_collection(node: YamlNode, expected: Any) -> YamlNode:
    """Read a key with no value as an empty mapping or list, if the type allows one.

    So a `policy:` whose rules are all commented out is still a policy, and denies every call.
    """
    if _union_members(expected, lambda option: _is_section(option) or get_origin(option) is dict):
        return YamlNode({}, node.line)
    return (
        YamlNode([], node.line) if _union_members(expected, lambda option: get_origin(option) in _SEQUENCES) else node
    )


def _reword_error(message: str, node: YamlNode, expected: Any) -> str:
    """Reword a msgspec validation error for someone who writes YAML."""
    if "matching regex" in message and (description := _type_description(expected)):
        return f'expected {description}, got "{one_line(node.text or "")}"'
    for original, replacement in _ERROR_REWORDINGS.items():
        message = message.replace(original, replacement)
    if message.startswith("expected a list, got") and node.text:
        return f"{message}. Put it in square brackets, with commas between the items"
    return message


def _type_description(expected: Any) -> str | None:
    if isinstance(expected, Meta):
        return expected.description
    return next(filter(None, map(_type_description, get_args(expected))), None)


def _child_path(key_path: str, key: str) -> str:
    return f"{key_path}.{one_line(key, 60)}" if key_path else one_line(key, 60)
