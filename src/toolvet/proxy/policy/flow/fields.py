"""Extract values from a call's arguments and from its reply."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from toolvet.core.wire import Json, Message
from toolvet.servers.replies import extract_data

_FIELD_NAME = re.compile(r"[A-Za-z_$@][A-Za-z_ -]*\d{0,2}")


def strings_of(value: Any) -> Iterator[str]:
    """Yield the strings in a value, at any depth.

    Numbers are included, since a number can name an account. So are keys that do not look like the names of fields, as
    in `{"ann@corp.example": "editor"}`, and those of an object that has nothing else to say, as in `{"ann": true}`.
    """
    if isinstance(value, dict):
        members = list(strings_of(list(value.values())))
        yield from (key for key in value if key and not (members and _FIELD_NAME.fullmatch(key)))
        yield from members
    elif isinstance(value, list):
        for member in value:
            yield from strings_of(member)
    elif value is not None and value != "" and not isinstance(value, bool):
        yield str(value)


def values_at(arguments: Json, fields: Collection[str]) -> Iterator[str]:
    """Yield the strings in the named arguments. A dotted name such as `message.to` goes into objects and lists."""
    for field in fields:
        found: list[Any] = [arguments]
        for key in field.split("."):
            parents = [each for value in found for each in (value if isinstance(value, list) else [value])]
            found = [parent.get(key) if isinstance(parent, dict) else parent for parent in parents]
        yield from strings_of(found)


def text_of(reply: Message) -> str:
    """Return all the text that a model could read in a reply, with JSON escapes decoded."""
    data = extract_data(reply)
    structured = [reply.result.get("contents"), reply.result.get("messages"), data]
    return "\n".join([reply.text, *strings_of(structured)])
