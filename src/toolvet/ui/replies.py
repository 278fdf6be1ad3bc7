"""Take a server's reply apart into what the page shows: text, structured data, media, resources, links and errors."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from toolvet.core.text import count
from toolvet.core.wire import Json, Message, as_object

_BASE64 = re.compile(r"[A-Za-z0-9+/\s]*={0,2}\s*")
_MEDIA_TYPE = re.compile(r"(image|audio)/[\w.+-]+")
_WEB_ADDRESS = re.compile(r"https?://[!-~]+", re.IGNORECASE)


class ReplyPart(NamedTuple):
    """One piece of a reply's content."""

    kind: Literal["text", "image", "audio", "file", "link"]
    label: str
    text: str = ""
    url: str = ""
    """A `data:` URL with the bytes, or the target of a link if that is on the web."""


class ReplyView(NamedTuple):
    """A reply to a call, to a read of a resource or to a request for a prompt."""

    failed: bool
    heading: str
    parts: list[ReplyPart]


def describe_reply(body: Any) -> ReplyView:
    """Describe the body of a JSON-RPC response, whose secrets the caller has masked. It may be malformed."""
    message = Message(b"", body)
    if (error := message.error) is not None:
        data = [_json_part("Data", error["data"])] if "data" in error else []
        return ReplyView(True, f"Error {error.get('code', '')}".strip(), [ReplyPart("text", "", message.text), *data])
    parts = list(_result_parts(message.result)) or [_json_part("No content", as_object(body).get("result", body))]
    return ReplyView(message.failed, "The tool reported an error" if message.failed else "Reply", parts)


def _result_parts(result: Json) -> Iterator[ReplyPart]:
    structured = result.get("structuredContent")
    as_text = None if structured is None else _json_part("", structured)
    content = [*map(_content_part, _as_list(result.get("content")))]
    yield from (part for part in content if part != as_text)
    yield from map(_resource_part, _as_list(result.get("contents")))
    if "messages" in result and isinstance(description := result.get("description"), str):
        yield ReplyPart("text", "Description", description)
    for message in map(as_object, _as_list(result.get("messages"))):
        for part in map(_content_part, _as_list(message.get("content"))):
            yield part._replace(label=_join(message.get("role"), part.label))
    if as_text:
        yield as_text._replace(label="Structured data" + ", also sent as text" * (as_text in content))


def _content_part(block: Any) -> ReplyPart:
    match block:
        case {"type": "text", "text": str(text)}:
            return ReplyPart("text", "", _indent_json(text))
        case {"type": "image" | "audio" as kind, "data": str(data)} if _BASE64.fullmatch(data):
            return _binary_part(kind.capitalize(), block.get("mimeType"), data)
        case {"type": "resource", "resource": resource}:
            return _resource_part(resource)
        case {"type": "resource_link", "uri": str(uri)}:
            label = _join("Link", block.get("title") or block.get("name"), *map(block.get, ("mimeType", "description")))
            return ReplyPart("link", label, uri, uri if _WEB_ADDRESS.fullmatch(uri) else "")
    return _json_part("Content of an unknown form", block)


def _resource_part(resource: Any) -> ReplyPart:
    label = f"Resource {as_object(resource).get('uri', '')}"
    match resource:
        case {"text": str(text)}:
            return ReplyPart("text", _join(label, resource.get("mimeType")), text)
        case {"blob": str(data)} if _BASE64.fullmatch(data):
            return _binary_part(label, resource.get("mimeType"), data)
    return _json_part("A resource of an unknown form", resource)


def _binary_part(label: str, media_type: Any, data: str) -> ReplyPart:
    data = "".join(data.split())
    label = _join(label, media_type, count(len(data.rstrip("=")) * 3 // 4, "byte"))
    if media := _MEDIA_TYPE.match(str(media_type)):
        return ReplyPart("image" if media[1] == "image" else "audio", label, url=f"data:{media[0]};base64,{data}")
    return ReplyPart("file", label, url=f"data:application/octet-stream;base64,{data}")


def _json_part(label: str, value: Any) -> ReplyPart:
    return ReplyPart("text", label, json.dumps(value, indent=2, ensure_ascii=False))


def _indent_json(text: str) -> str:
    with suppress(ValueError, RecursionError):
        return msgspec.json.format(text, indent=2) if text.startswith(("{", "[")) else text
    return text


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _join(*words: Any) -> str:
    return " · ".join(str(word) for word in words if word)
