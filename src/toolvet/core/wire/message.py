"""One JSON-RPC message, with the bytes that it arrived in.

Parsing never raises and never changes the bytes. A defect in a message is evidence, so `flaw` describes it and `body`
holds as much as could be parsed. Relays forward `raw`; everything else reads `body`.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any

import msgspec

MAX_NESTING = 128
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"

Json = dict[str, Any]
Id = str | int | float

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class MessageKind(Enum):
    """The kind of a JSON-RPC message."""

    REQUEST = "request"
    NOTIFICATION = "notification"
    RESPONSE = "response"
    BATCH = "batch"
    INVALID = "invalid"

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and this one is looked up for every message.


def as_object(value: object) -> Json:
    """Return the value if it is a JSON object, or else an empty one, so that malformed input needs no special case."""
    return value if isinstance(value, dict) else {}


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """Copy a JSON value, with each string changed. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: map_strings(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class Message:
    """A JSON-RPC message. Treat it as immutable: to change a message, make another with `Message.of`."""

    __slots__ = ("body", "flaw", "id", "kind", "method", "params", "raw", "result")

    def __init__(self, raw: bytes, body: Any, flaw: str | None = None) -> None:
        self.raw = raw
        self.body = body
        self.flaw = flaw
        self.id: Id | None = None
        self.method: str | None = None
        self.kind = MessageKind.INVALID
        self.params: Json = {}
        self.result: Json = {}
        if type(body) is dict:
            given_id, method, params, result = (
                body.get("id"),
                body.get("method"),
                body.get("params"),
                body.get("result"),
            )
            if type(params) is dict:
                self.params = params
            if type(result) is dict:
                self.result = result
            if type(given_id) in (int, str, float):
                self.id = given_id
            if type(method) is str:
                self.method = method
                self.kind = MessageKind.NOTIFICATION if self.id is None else MessageKind.REQUEST
            elif "result" in body or "error" in body:
                self.kind = MessageKind.RESPONSE
        elif type(body) is list and body and all(type(item) is dict and "jsonrpc" in item for item in body):
            self.kind = MessageKind.BATCH
        if self.kind is MessageKind.INVALID and flaw is None:
            self.flaw = "not a JSON-RPC message"

    @classmethod
    def parse(cls, raw: bytes) -> "Message":
        flaw = None
        try:
            try:
                body = _decode(raw)
            except ValueError as error:
                flaw, body = f"not valid JSON ({error})", _parse_leniently(raw)
        except RecursionError:
            return cls(raw, None, TOO_DEEP)
        if len(raw) > 2 * MAX_NESTING and _is_too_deep(body):
            return cls(raw, None, TOO_DEEP)
        return cls(raw, body, flaw)

    @classmethod
    def of(cls, body: Any) -> "Message":
        """Make a message by encoding a JSON value."""
        return cls(_encode(body), body)

    @classmethod
    def request(cls, request_id: Id, method: str, params: Json | None = None) -> "Message":
        return cls.of({"jsonrpc": "2.0", "id": request_id, "method": method} | _params_member(params))

    @classmethod
    def notification(cls, method: str, params: Json | None = None) -> "Message":
        return cls.of({"jsonrpc": "2.0", "method": method} | _params_member(params))

    def reply(self, result: Json) -> "Message":
        return Message.of({"jsonrpc": "2.0", "id": self.id, "result": result})

    def error_reply(self, code: int, text: str, data: Any = None) -> "Message":
        error = {"code": code, "message": text} | ({} if data is None else {"data": data})
        return Message.of({"jsonrpc": "2.0", "id": self.id, "error": error})

    @property
    def meta(self) -> Json:
        return as_object(self.params.get("_meta"))

    @property
    def error(self) -> Json | None:
        error = as_object(self.body).get("error")
        if error is None:
            return None
        return error if isinstance(error, dict) else {"message": error}

    @property
    def tool(self) -> str | None:
        """The tool's name, if this is a `tools/call` request."""
        name = self.params.get("name") if self.method == "tools/call" else None
        return name if isinstance(name, str) else None

    @property
    def arguments(self) -> Json:
        return as_object(self.params.get("arguments"))

    @property
    def failed(self) -> bool:
        """Whether this reply is a JSON-RPC error or an `isError` result. The tool may still have had effects."""
        return self.error is not None or self.result.get("isError") is True

    @property
    def text(self) -> str:
        """The reply's error message, or else its text blocks joined by line feeds."""
        if (error := self.error) is not None:
            return str(error.get("message", ""))
        content = self.result.get("content")
        texts = (as_object(block).get("text") for block in content) if isinstance(content, list) else ()
        return "\n".join(text for text in texts if isinstance(text, str))

    def elements(self) -> list["Message"]:
        """Return the messages of a batch, or a list of just this message if it is not a batch."""
        return [Message.of(item) for item in self.body] if self.kind is MessageKind.BATCH else [self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self.raw == other.raw

    def __hash__(self) -> int:
        return hash(self.raw)

    def __repr__(self) -> str:
        return f"Message({self.raw[:200]!r})"


def _params_member(params: Json | None) -> Json:
    return {} if params is None else {"params": params}


def _parse_leniently(raw: bytes) -> Any:
    """Parse what lenient peers accept (NaN, bad UTF-8, lone surrogates), so that a reply can be matched to its call."""
    import json

    try:
        body = json.loads(raw.decode(errors="replace"), parse_constant=lambda _: None)
        return _decode(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return None


def _is_too_deep(body: Any) -> bool:
    level = [body] if type(body) in (dict, list) else []
    for _ in range(MAX_NESTING):
        if not level:
            return False
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)
