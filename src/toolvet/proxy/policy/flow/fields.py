"""Extract values from a call's arguments and from its reply."""

from collections.abc import Collection, Iterator
from typing import Any

from toolvet.core.wire import Json, Message
from toolvet.servers.replies import extract_data

MAX_YAML_CHARACTERS = 200_000


def strings_of(value: Any) -> Iterator[str]:
    """Yield the strings in a value, at any depth. Numbers are included, since a number can name an account."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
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


def field_values(reply: Message, names: Collection[str]) -> Iterator[str]:
    """Yield the values of the named fields in a JSON or YAML reply.

    The reply is parsed, so a line in a message's body that only looks like a field does not count.
    """
    data = extract_data(reply) if names else None
    stack, seen = [_parse_yaml(reply.text) if names and data is None else data], set[int]()
    while stack:
        if isinstance(value := stack.pop(), dict | list) and id(value) not in seen:  # YAML's aliases can loop.
            seen.add(id(value))
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                items = list(member) if isinstance(member, dict | list) else [member]
                yield from (str(item) for item in items if key in names and isinstance(item, str | int))
                stack.append(member)


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe").load(text) if len(text) <= MAX_YAML_CHARACTERS else None
    except (YAMLError, ValueError, TypeError, RecursionError):
        return None
