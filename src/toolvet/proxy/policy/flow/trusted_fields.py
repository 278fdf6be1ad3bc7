"""Read the trusted fields of an untrusted reply, without letting the text of a message pose as a field.

Only structure that the server's serializer made can be believed. So JSON counts only where it is the whole text, and
not where a message quotes it. Plain text such as `From: ann`, `Subject: hello` and then a body is valid YAML by
accident. Its first line is the server's, but any later one may belong to the body, and so only the first counts. A YAML
list of records counts in full.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from toolvet.core.wire import Message
from toolvet.servers.replies import extract_whole_data

MAX_YAML_CHARACTERS = 500_000
_MAX_YAML_DEPTH = 32


def field_values(reply: Message, names: Collection[str]) -> Iterator[str]:
    """Yield the values of the named fields in a JSON or YAML reply."""
    if not names:
        return
    stack = [extract_whole_data(reply)]
    if stack == [None] and any(f"{name}:" in reply.text for name in names):
        stack = [_read_records(reply.text)]
    while stack:
        if isinstance(value := stack.pop(), dict | list):
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                items = list(member) if isinstance(member, dict | list) else [member]
                yield from (str(item) for item in items if key in names and isinstance(item, str | int))
                stack.append(member)


def _read_records(text: str) -> list[dict[str, Any]]:
    """Return the part of a YAML text that only the server can have written."""
    import yaml

    try:
        document = _YamlReader(text).read_document() if len(text) <= MAX_YAML_CHARACTERS else None
    except (yaml.YAMLError, ValueError):
        return []
    if isinstance(document, dict) and len(document) > 1:
        key, value = next(iter(document.items()))
        return [{key: value}] if isinstance(value, str) else []
    return document if isinstance(document, list) and all(isinstance(each, dict) for each in document) else []


class _YamlReader:
    """Builds strings, lists and dicts from YAML. It raises `ValueError` at anything that no serializer writes.

    It uses libyaml's events, because a parser in Python would stall the proxy for seconds on a long or nested reply.
    """

    def __init__(self, text: str) -> None:
        import yaml

        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self._lines = re.split(r"\r\n|[\r\n\x85\u2028\u2029]", text)
        self._after_block_text = False

    def read_document(self) -> Any:
        next(self._events)
        if _kind(next(self._events)) != "DocumentStart":
            return None
        document = self._read(next(self._events), 0)
        return document if [_kind(next(self._events)) for _ in range(2)][-1] == "StreamEnd" else None

    def _read(self, event: Any, depth: int) -> Any:
        if depth > _MAX_YAML_DEPTH:
            raise ValueError("nested too deeply")
        match _kind(event):
            case "Scalar":
                self._after_block_text = event.style in ("|", ">")
                return event.value
            case "SequenceStart":
                return [self._read(item, depth + 1) for item in self._until("SequenceEnd")]
            case "MappingStart":
                return self._read_mapping(depth + 1)
        return None

    def _read_mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until("MappingEnd"):
            follows_blank_line = not (self._after_block_text or self._lines[event.start_mark.line - 1].strip())
            key = self._read(event, depth)
            if not isinstance(key, str) or key in mapping or (mapping and follows_blank_line and event.start_mark.line):
                raise ValueError("a line of text that looks like a field")
            mapping[key] = self._read(next(self._events), depth)
        return mapping

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")
