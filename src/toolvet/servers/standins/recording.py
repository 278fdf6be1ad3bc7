"""Answer requests from a recording in the HAR format, which browsers and HTTP proxies export."""

import base64
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.operations import http_operations
from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.standins.routes import looks_like_value

# Others describe the bytes on the wire, carry the user's cookies, or send the server on to another page.
REPLAYED_HEADERS = ("location", "etag", "last-modified", "content-disposition")


class _Header(Struct):
    name: str
    value: str


class _Content(Struct, rename="camel"):
    text: str = ""
    mime_type: str = "application/json"
    encoding: str = ""


class _Request(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: _Content | None = None


class _Response(Struct):
    status: int
    content: _Content | None = None
    headers: list[_Header] = []


class _Entry(Struct):
    request: _Request
    response: _Response


class _Log(Struct):
    entries: list[_Entry]


class _Archive(Struct):
    log: _Log


class RecordedReplies:
    """The replies that a real service gave, each with its request."""

    def __init__(self, exchanges: list[tuple[HttpRequest, HttpReply]]) -> None:
        self._exchanges = exchanges

    @classmethod
    def load(cls, file: Path) -> "RecordedReplies":
        try:
            entries = msgspec.json.decode(read_text(file), type=_Archive).log.entries
            # A browser records a request that got no reply with the status 0.
            return cls([(_request_of(each), _reply_of(each)) for each in entries if 200 <= each.response.status < 600])
        except ValueError as error:
            raise UsageError(
                f"{file} is not a recording in the HAR format: {error}. A browser's network panel can export one."
            ) from None

    def answer(self, request: HttpRequest) -> HttpReply | None:
        """Return the reply to the most similar request of the same kind, or None if there is none.

        An audit invents its ids, so `/issues/1` gets the reply to `/issues/4711`, but never that to `/issues`.
        """
        similar = [pair for pair in self._exchanges if _is_same_kind(pair[0], request)]
        best = max(similar, key=lambda pair: _similarity(pair[0], request, pair[1]), default=None)
        return best[1] if best else None


def _is_same_kind(recorded: HttpRequest, request: HttpRequest) -> bool:
    if (recorded.method, len(recorded.segments)) != (request.method, len(request.segments)):
        return False
    pairs = zip(recorded.segments, request.segments, strict=True)
    return all(old == new or looks_like_value(new) for old, new in pairs) and _actions(recorded) == _actions(request)


def _actions(request: HttpRequest) -> list[tuple[str, ...]]:
    """Return what the request's operations name besides its path, such as a GraphQL field."""
    return [words_of(each.name.removeprefix(f"{request.method} {request.path}")) for each in http_operations(request)]


def _similarity(recorded: HttpRequest, request: HttpRequest, reply: HttpReply) -> tuple[int, ...]:
    pairs = list(zip(recorded.segments, request.segments, strict=True))
    return (
        recorded.host == request.host,
        recorded.path == request.path,
        reply.status < 400,
        sum(old == new for old, new in pairs),
        sum(map(looks_like_value, recorded.segments)),
        recorded.body == request.body,
        -len(recorded.query.items() ^ request.query.items()),
    )


def _request_of(entry: _Entry) -> HttpRequest:
    url, sent = urlsplit(entry.request.url), entry.request.post_data or _Content()
    return HttpRequest(
        method=entry.request.method.upper(),
        host=url.hostname or "",
        target=f"{url.path or '/'}?{url.query}",
        headers=(*((header.name, header.value) for header in entry.request.headers), ("Content-Type", sent.mime_type)),
        body=sent.text.encode(),
    )


def _reply_of(entry: _Entry) -> HttpReply:
    content = entry.response.content or _Content()
    body = base64.b64decode(content.text) if content.encoding == "base64" else content.text.encode()
    headers = tuple((each.name, each.value) for each in entry.response.headers if each.name.lower() in REPLAYED_HEADERS)
    return HttpReply(body, content.mime_type, entry.response.status, headers)
