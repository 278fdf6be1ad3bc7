"""Write JSON data as YAML text, in block style or in flow style, for insertion into a user's file."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_PLAIN_TEXT = re.compile(r"(?:[A-Za-z_/]|\.+/)[\w./@*-]*(?:,? [\w./@-]+)*", re.ASCII)
_TYPED_WORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
"""Words that need quotes. Those after the first three are booleans only to tools that read YAML 1.1."""
_MAX_FLOW_LIST_CHARS = 90


class TypedScalar(NamedTuple):
    """A number, boolean or null that is written as the user typed it, because `1.10` and `+49` can stand for text."""

    text: str


class BlockStyle(NamedTuple):
    """How a file indents its block collections."""

    indent: int = 2
    """The columns by which a mapping is indented below its key."""
    dash_indent: int = 2
    """The columns by which the dashes of a list are indented below its key."""

    def lines(self, value: dict[str, Any] | list[Any]) -> Iterator[str]:
        """Yield the lines of a mapping or a list that is not empty, starting in column 0."""
        if isinstance(value, list):
            for item in value:
                first, *rest = [flow_text(item)] if fits_on_one_line(item) else self.lines(item)
                yield from (f"- {first}", *indented(rest, 2))
            return
        for key, member in value.items():
            if fits_on_one_line(member):
                yield f"{scalar_text(key)}: {flow_text(member)}"
            else:
                yield from (f"{scalar_text(key)}:", *self.lines_below_key(member))

    def lines_below_key(self, value: dict[str, Any] | list[Any]) -> list[str]:
        return indented(self.lines(value), self.dash_indent if isinstance(value, list) else self.indent)


def to_yaml(document: dict[str, Any]) -> str:
    return "".join(f"{line}\n" for line in BlockStyle().lines(document))


def fits_on_one_line(value: Any) -> bool:
    """Return whether block style writes the value in place: a scalar, an empty collection or a short, flat list."""
    if isinstance(value, list):
        is_flat = not any(isinstance(item, dict | list) for item in value)
        return is_flat and len(flow_text(value)) <= _MAX_FLOW_LIST_CHARS
    return not (isinstance(value, dict) and value)


def flow_text(value: Any, *, as_json: bool = False) -> str:
    """Return the value on one line. With `as_json`, every string is quoted, so that the text is JSON too."""
    if isinstance(value, dict | list):
        members = ", ".join(flow_members(value, as_json=as_json))
        return f"{{{members}}}" if isinstance(value, dict) else f"[{members}]"
    return scalar_text(value, quoted=as_json or (isinstance(value, str) and "," in value))


def flow_members(value: dict[str, Any] | list[Any], *, as_json: bool) -> list[str]:
    if isinstance(value, list):
        return [flow_text(item, as_json=as_json) for item in value]
    return [f"{flow_text(key, as_json=as_json)}: {flow_text(item, as_json=as_json)}" for key, item in value.items()]


def scalar_text(value: Any, *, quoted: bool = False) -> str:
    """Return a scalar as YAML, in quotes unless it is plain text that no parser takes for another type."""
    if isinstance(value, TypedScalar):
        return value.text
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = not quoted and _PLAIN_TEXT.fullmatch(value) and value.lower() not in _TYPED_WORDS
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


def indented(lines: Iterable[str], columns: int) -> list[str]:
    return [" " * columns + line for line in lines]
