"""Find and change members in the text of a JSON file that may have comments. All other text stays as it is."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config.hosts import syntax

_DECODE = json.JSONDecoder().raw_decode
_SEPARATORS = re.compile(r"[\s:,]*")
_ANY_JSON_FILE = Path("file.json")


class _Member(NamedTuple):
    """A member of an object, or an item of a list, whose key is then None."""

    key: str | None
    value: Any
    start: int
    value_start: int
    end: int


def spans(text: str, keys: syntax.Keys) -> list[tuple[int, int]]:
    """Return the start and the end of the value at these keys, or nothing if there is no such value."""
    member = _find(syntax.to_strict_json(text), keys)
    return [(member.value_start, member.end)] if member else []


def set_members(text: str, keys: syntax.Keys, remove: Collection[str], add: Mapping[str, Any]) -> str:
    """Remove some members of the object at `keys`, keeping their comments, and put others at its start."""
    [(start, end)] = spans(text, keys)
    body, newline, outer = text[start:end], syntax.newline_of(text), _indent_at(text, start)
    members = _members(syntax.to_strict_json(body), 0)
    is_inline = bool(members) and "\n" not in body[: members[0].start]
    indent = _indent_at(body, members[0].start) if members and not is_inline else outer + _indent_unit(text)
    lines = [
        f"{_render(key)}: {_render(value, newline + indent, _indent_unit(text), is_inline)}"
        for key, value in add.items()
    ]
    if lines:
        added = ", ".join(lines) if is_inline else ",".join(newline + indent + line for line in lines)
        closing = (", " if is_inline else ",") if members else newline + outer
        body = "{" + added + closing + body[1:]
    while old := [
        each for each in _members(syntax.to_strict_json(body), 0)[len(lines) :] if each.key in {*remove, *add}
    ]:
        body = _cut(body, old[-1], newline + indent)
    return text[:start] + body + text[end:]


def add_entry(text: str, keys: syntax.Keys, entry: Mapping[str, Any]) -> str:
    return set_members(text, keys[:-1], (), {keys[-1]: entry})


def remove_entry(text: str, keys: syntax.Keys) -> str:
    [(start, end)] = spans(text, keys[:-1])
    if re.match(r"\{[^\n]*[^\s]", text[start:end]):  # `add_entry` put a space after the comma.
        member = _find(syntax.to_strict_json(text), keys)
        if member and text.startswith(", ", member.end):
            return text[: member.start] + text[member.end + 2 :]
    return set_members(text, keys[:-1], [keys[-1]], {})


def _cut(body: str, member: _Member, line_start: str) -> str:
    """Remove a member and one comma from the text of an object. Its comments take its place."""
    code = syntax.blank_comments(_ANY_JSON_FILE, body)
    head, tail = body[: member.start], body[member.end :]
    if comma := re.match(r"\s*,", code[member.end :]):
        tail = tail[: comma.end() - 1] + tail[comma.end() :]
    elif (before := code[: member.start].rstrip()).endswith(","):
        head = head[: len(before) - 1] + head[len(before) :]
    comments = line_start.join(syntax.comments(_ANY_JSON_FILE, body[member.start : member.end]))
    if ends_line := re.match(r"[ \t]*\r?\n", tail):
        return (
            head + comments + tail
            if comments
            else head.rstrip() + tail[ends_line.end() - len(syntax.newline_of(tail)) :]
        )
    if comments:
        return head + comments + line_start + tail.lstrip(" ")
    return (head.rstrip(" ") if tail.startswith("}") else head) + tail.lstrip(" ")


def _find(strict: str, keys: syntax.Keys) -> _Member | None:
    start = len(strict) - len(strict.lstrip())
    if start == len(strict):
        return None
    value, end = _DECODE(strict, start)
    found: _Member | None = _Member(None, value, start, start, end)
    for key in keys:
        found = found and _child(strict, found, key)
    return found


def _child(strict: str, parent: _Member, key: str) -> _Member | None:
    """Return the last member with this key. A list holds either entries with a `name`, or maps of entries."""
    for member in _members(strict, parent.value_start)[::-1] if isinstance(parent.value, dict | list) else ():
        if member.key is None and isinstance(member.value, dict):
            if isinstance(member.value.get(key), dict) and "name" not in member.value:
                return _child(strict, member, key)
            if str(member.value.get("name")) == key:
                return member
        elif member.key == key:
            return member
    return None


def _members(strict: str, start: int) -> list[_Member]:
    members, position = [], _skip_separators(strict, start + 1)
    while strict[position] not in "]}":
        key, after_key = _DECODE(strict, position) if strict[start] == "{" else (None, position)
        value_start = _skip_separators(strict, after_key)
        value, end = _DECODE(strict, value_start)
        members.append(_Member(key, value, position, value_start, end))
        position = _skip_separators(strict, end)
    return members


def _skip_separators(strict: str, position: int) -> int:
    found = _SEPARATORS.match(strict, position)
    return found.end() if found else position


def _render(value: Any, line_start: str = "", unit: str = "", is_inline: bool = True) -> str:
    if is_inline or not (isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    inner = line_start + unit
    lines = (f"{inner}{_render(key)}: {_render(member, inner, unit, is_inline)}" for key, member in value.items())
    return "{" + ",".join(lines) + line_start + "}"


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(text: str) -> str:
    found = re.search(r'(?m)^([ \t]+)"', text)
    return found[1] if found else "  "
