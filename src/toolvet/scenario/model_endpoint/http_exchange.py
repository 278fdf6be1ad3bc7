"""A request to the model's endpoint and its response, as plain values with no I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct, json

from toolvet.core.wire import Json, Message, map_strings

EVENT_STREAM = "text/event-stream"


class ModelRequest(NamedTuple):
    """A request of the agent."""

    method: str
    provider: str
    """`openai` or `anthropic`, after the base URL that the agent used."""
    path: str
    """What follows the version, `/v1/`, without the query."""
    query: dict[str, str]
    headers: dict[str, str]
    raw: bytes
    body: Json
    """The decoded body. It is empty unless the body is a JSON object."""

    @property
    def target(self) -> str:
        return f"{self.method} {self.path}"

    def with_body(self, body: Json) -> "ModelRequest":
        return self._replace(raw=json.encode(body), body=body)


class StreamEvent(Struct, frozen=True, omit_defaults=True):
    """One event of a streamed response."""

    data: Json | str
    event: str | None = None

    def encode(self) -> bytes:
        lines = [f"event: {self.event}".encode()] if self.event else []
        lines += [b"data: " + line for line in encode_body(self.data).splitlines()]
        return b"\n".join(lines) + b"\n\n"


class ModelResponse(Struct, omit_defaults=True):
    """A response of the endpoint. It has `events` if it is streamed, and a `body` if it is not."""

    status: int = 200
    media_type: str = "application/json"
    body: Json | str = ""
    events: list[StreamEvent] = []

    @property
    def is_streamed(self) -> bool:
        return self.media_type == EVENT_STREAM


def error_response(status: int, kind: str, message: str) -> ModelResponse:
    """Make an error that the clients of both providers can read."""
    return ModelResponse(status, body={"type": "error", "error": {"type": kind, "message": message}})


def decode_body(data: bytes) -> Json | str:
    """Return a JSON object decoded, and anything else as text."""
    body = Message.parse(data).body
    return body if isinstance(body, dict) else data.decode(errors="replace")


def encode_body(body: Json | str) -> bytes:
    return body.encode() if isinstance(body, str) else json.encode(body)


def rewrite_response(response: ModelResponse, rewrite: Callable[[str], str]) -> ModelResponse:
    """Copy a response, with each text rewritten.

    A stream can cut a secret or an id anywhere. So a text that comes in pieces is rewritten as a whole, and if that
    changes it, all of it moves into its first piece.
    """
    pieces: dict[tuple[str, ...], list[tuple[Json, str]]] = defaultdict(list)
    events = [map_strings(event.data, str) for event in response.events]
    for event in events:
        for text_id, holder, key in _find_strings(event, ()):
            if "delta" in text_id:
                pieces[text_id].append((holder, key))
            else:
                holder[key] = rewrite(holder[key])
    for places in pieces.values():
        whole = "".join(holder[key] for holder, key in places)
        if (rewritten := rewrite(whole)) != whole:
            for number, (holder, key) in enumerate(places):
                holder[key] = "" if number else rewritten
    events = [rewrite(event) if isinstance(event, str) else event for event in events]
    stream = [StreamEvent(data, old.event) for data, old in zip(events, response.events, strict=True)]
    return ModelResponse(response.status, response.media_type, map_strings(response.body, rewrite), stream)


def _find_strings(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Yield each string's place, after a key that is the same for the pieces of one text in all three APIs."""
    if isinstance(value, dict):
        path += tuple(f"{key}={item}" for key, item in sorted(value.items()) if key.endswith("index") or key == "type")
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in members:
        inner = (*path, key) if isinstance(key, str) else path
        yield from [(inner, value, key)] if isinstance(item, str) else _find_strings(item, inner)
