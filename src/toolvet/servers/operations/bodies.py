"""Read the body of an HTTP request into a JSON value, and list a value's fields."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from toolvet.core.text import clip

MAX_FIELDS = 200
MAX_VALUES = 20
MAX_VALUE_LENGTH = 300

Fields = dict[str, tuple[str, ...]]


def parse_body(content_type: str, body: bytes) -> Any:
    """Return a JSON, JSON Lines, form or multipart body as a JSON value. Any other body gives None.

    The content decides before the declared type, because many clients send JSON under the type of a form.
    """
    text, media_type = body.decode(errors="replace"), content_type.partition(";")[0].strip().lower()
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):
            return [json.loads(line) for line in text.splitlines() if line.strip()]
    if media_type == "application/x-www-form-urlencoded":
        return parse_form(text)
    return _parse_multipart(content_type, body) if media_type.startswith("multipart/") else None


def parse_form(text: str) -> dict[str, Any]:
    """Parse a form or the query of a URL. A name that is repeated gets the list of its values."""
    return _group(parse_qsl(text, keep_blank_values=True))


def list_fields(value: Any, prefix: str = "") -> Fields:
    """Return the dotted name of each field in a JSON value, with its values as text. Lists add nothing to a name."""
    found: dict[str, list[str]] = {}
    for name, leaf in leaves(value):
        if name and (prefix + name in found or len(found) < MAX_FIELDS):
            values = found.setdefault(prefix + name, [])
            if leaf and leaf not in values and len(values) < MAX_VALUES:
                values.append(clip(leaf, MAX_VALUE_LENGTH))
    return {clip(name): tuple(values) for name, values in found.items()}


def leaves(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each scalar in a JSON value. Null and empty containers give no text."""
    waiting = [("", value)]
    while waiting:
        name, item = waiting.pop()
        if isinstance(item, dict) and item:
            waiting += [(f"{name}.{key}" if name else str(key), member) for key, member in reversed(item.items())]
        elif isinstance(item, list | tuple) and item:
            waiting += [(name, member) for member in reversed(item)]
        else:
            yield name, _as_text(item)


def _as_text(scalar: Any) -> str:
    if isinstance(scalar, bool):
        return str(scalar).lower()
    if isinstance(scalar, float) and scalar.is_integer():
        return str(int(scalar))
    return str(scalar) if isinstance(scalar, str | int | float) else ""


def _parse_multipart(content_type: str, body: bytes) -> dict[str, Any]:
    from email import message_from_bytes

    message = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace") + body)
    parts = ((part.get_param("name", header="content-disposition"), part) for part in message.walk())
    return _group((name, str(part.get_payload())) for name, part in parts if isinstance(name, str))


def _group(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}
