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

from toolvet.config.document import Node
from toolvet.config.section import Origin
from toolvet.config.source import mistake
from toolvet.errors import UsageError
from toolvet.results import Location
from toolvet.text import did_you_mean, one_line

_SEQUENCES = (list, tuple, set, frozenset)
_WORDS = {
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


class Binder:
    """Converts the nodes of one YAML file to the types that are expected of them."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path = path
        self._file = os.path.relpath(path, folder)

    def bind(self, node: Node, wanted: Any, where: str = "") -> Any:
        """Convert the node to the type, or raise a `UsageError` that names the file, the line and the key."""
        if node.text == "" and node.value is None:
            node = _emptied(node, wanted)
        if isinstance(node.value, dict):
            value = self._mapping(node, wanted, where)
        elif isinstance(node.value, list):
            value = self._sequence(node, wanted, where)
        else:
            value = self._scalar(node, wanted, where)
        return self._convert(value, wanted, node, where)

    def _mapping(self, node: Node, wanted: Any, where: str) -> Any:
        if sections := _options(wanted, _is_section):
            return self._section(node, self._choose(node, sections, where), where)
        for option in _options(wanted, lambda option: get_origin(option) is dict):
            item = get_args(option)[1]
            return {key: self.bind(member, item, _below(where, key)) for key, member in node.value.items()}
        return node.plain()

    def _sequence(self, node: Node, wanted: Any, where: str) -> Any:
        for option in _options(wanted, lambda option: get_origin(option) in _SEQUENCES):
            item, *others = get_args(option)
            if others in ([], [...]):
                return [self.bind(each, item, f"{where}[{index}]") for index, each in enumerate(node.value)]
        return node.plain()

    def _scalar(self, node: Node, wanted: Any, where: str) -> Any:
        options = _options(wanted)
        if node.value is None and (NoneType in options or node.text == ""):
            return None
        if str in options and type(node.value) not in options and not (type(node.value) is int and float in options):
            return node.text
        choices = [choice for option in options for choice in _choices(option)]
        if choices and node.value not in choices and all(_choices(each) or each is NoneType for each in options):
            raise self._not_among(node, choices, where)
        return node.value

    def _choose(self, node: Node, sections: list[type[Struct]], where: str) -> type[Struct]:
        """Choose among the members of a tagged union by the node's tag."""
        key = sections[0].__struct_config__.tag_field
        if key is None:
            return sections[0]
        by_tag = {section.__struct_config__.tag: section for section in sections}
        tag = node.member(key)
        if tag is None:
            raise self._mistake(node, where, f'"{key}" is missing. It is one of {", ".join(map(str, by_tag))}')
        if tag.text is None or tag.value not in by_tag:
            raise self._not_among(tag, list(by_tag), _below(where, key))
        return by_tag[tag.value]

    def _section(self, node: Node, section: type[Struct], where: str) -> Struct:
        keys = keys_of(section)
        values: dict[str, Any] = {}
        for key, member in node.value.items():
            if key == "when" and key in keys and member.text == "":
                raise self._mistake(member, where, '"when" is empty. Write a condition, or remove it to mean "always"')
            if key in keys:
                values[key] = self.bind(member, keys[key].type, _below(where, key))
            elif key == section.__struct_config__.tag_field:
                values[key] = member.value
            else:
                advice = did_you_mean(key, keys) or f" The keys here are {', '.join(keys)}."
                raise self._mistake(member, where, f'unknown key "{one_line(key)}".{advice}')
        for key, field in keys.items():
            if field.required and key not in values:
                raise self._mistake(node, where, f'"{key}" is missing')
        origins = {field.encode_name for field in _fields(section)} - keys.keys()
        built: Struct = self._convert(
            values | dict.fromkeys(origins, Location(self._file, node.line)), section, node, where
        )
        return built

    def _convert(self, value: Any, wanted: Any, node: Node, where: str) -> Any:
        try:
            return msgspec.convert(value, wanted, str_keys=True)
        except msgspec.ValidationError as error:
            said = str(error) if error.__cause__ else _in_plain_words(str(error), node, wanted)
            raise self._mistake(node, where, said) from None
        except UsageError as error:
            raise self._mistake(node, where, str(error)) from None

    def _not_among(self, node: Node, choices: list[Any], where: str) -> UsageError:
        typed, known = node.text or "", [str(choice) for choice in choices]
        return self._mistake(
            node, where, f'"{one_line(typed)}" is not one of {", ".join(known)}.{did_you_mean(typed, known)}'
        )

    def _mistake(self, node: Node, where: str, message: str) -> UsageError:
        return mistake(self._path, node.line, f"{where}: {message}" if where else message)


def keys_of(section: type[Struct]) -> dict[str, FieldInfo]:
    """Return the fields of a section that a user can write, by their key in the file."""
    return {field.encode_name: field for field in _fields(section) if field.type != Origin}


@cache
def _fields(section: type[Struct]) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(section)


def _options(wanted: Any, keep: Callable[[Any], bool] = lambda _: True) -> list[Any]:
    """Return the members of a union, or the type itself if it is no union, without `Annotated` constraints."""
    if get_origin(wanted) is Annotated:
        return _options(get_args(wanted)[0], keep)
    if get_origin(wanted) in (Union, UnionType):
        return [option for member in get_args(wanted) for option in _options(member, keep)]
    return [wanted] if keep(wanted) else []


def _is_section(option: Any) -> bool:
    return isinstance(option, type) and issubclass(option, Struct)


def _choices(option: Any) -> list[Any]:
    if isinstance(option, type) and issubclass(option, Enum):
        return [member.value for member in option]
    return list(get_args(option)) if get_origin(option) is Literal else []


def _emptied(node: Node, wanted: Any) -> Node:
    """Read a key with no value as an empty mapping or list, if the type allows one.

    So a `policy:` whose rules are all commented out is still a policy, and denies every call.
    """
    if _options(wanted, lambda option: _is_section(option) or get_origin(option) is dict):
        return Node({}, node.line)
    return Node([], node.line) if _options(wanted, lambda option: get_origin(option) in _SEQUENCES) else node


def _in_plain_words(said: str, node: Node, wanted: Any) -> str:
    """Reword a msgspec validation error for someone who writes YAML."""
    if "matching regex" in said and (description := _description(wanted)):
        return f'expected {description}, got "{one_line(node.text or "")}"'
    for theirs, ours in _WORDS.items():
        said = said.replace(theirs, ours)
    if said.startswith("expected a list, got") and node.text:
        return f"{said}. Put it in square brackets, with commas between the items"
    return said


def _description(wanted: Any) -> str | None:
    if isinstance(wanted, Meta):
        return wanted.description
    return next(filter(None, map(_description, get_args(wanted))), None)


def _below(where: str, key: str) -> str:
    return f"{where}.{one_line(key, 60)}" if where else one_line(key, 60)
