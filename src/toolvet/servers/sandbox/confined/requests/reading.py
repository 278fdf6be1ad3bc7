"""Read a confined server's request far enough to judge it, and refuse one that a service could read differently."""

import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import h11

from toolvet.servers.http_messages import Headers, HttpRequest, canonical_host
from toolvet.servers.sandbox.confined.requests.streams import HttpStream
from toolvet.servers.sandbox.http_listener import MAX_BODY_BYTES

MAX_UPLOAD_START_BYTES = 2**20
"""How much of a file or a multipart body is read before its request is judged. The rest is streamed."""

_UPLOAD_TYPES = ("multipart/", "application/octet-stream", "image/", "audio/", "video/", "application/zip")
_SINGLE_HEADERS = frozenset(
    {"content-type", "content-encoding", "soapaction", "upgrade", "x-amz-target"}
    | {"x-http-method", "x-http-method-override", "x-method-override"}
)
# With these headers, some web servers act on another path or host than the one that the request names.
_REROUTING_HEADERS = frozenset({"x-original-url", "x-rewrite-url", "x-forwarded-host", "x-host"})
_HOP_HEADERS = frozenset({"expect", "http2-settings", "proxy-connection", "te", "trailer"})
_CONNECTION_OPTIONS = frozenset({"close", "keep-alive", "upgrade"})


class AmbiguousRequestError(Exception):
    """The request could mean something else to the service than it does to toolvet."""


async def read_request(client: HttpStream, head: h11.Request, connection: HttpRequest) -> HttpRequest:
    """Return the request with its body as it was sent, or with the start of a large one.

    `connection` gives the host, the port and the scheme.
    """
    headers = tuple((name.decode(), value.decode("latin-1")) for name, value in head.headers.raw_items())
    request = replace(connection, method=head.method.decode(), target=head.target.decode(), headers=headers)
    _require_one_meaning(request)
    if client.state.they_are_waiting_for_100_continue:
        await client.send([h11.InformationalResponse(status_code=100, headers=[])])
    is_upload = request.header("content-type").lower().startswith(_UPLOAD_TYPES)
    body, is_complete = bytearray(), False
    while not is_complete and len(body) <= (MAX_UPLOAD_START_BYTES if is_upload else MAX_BODY_BYTES):
        chunk, is_complete = await client.receive_body()
        body += chunk
    return replace(request, headers=_end_to_end(request), body=bytes(body), complete=is_complete)


def with_plain_body(request: HttpRequest) -> HttpRequest:
    """Return the request with its compression undone. A body that cannot be unpacked counts as incomplete."""
    if request.header("content-encoding").lower() in ("", "identity"):
        return request
    with suppress(zlib.error):
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = unpacker.decompress(request.body, MAX_BODY_BYTES)
        return replace(request, body=body, complete=request.complete and unpacker.eof and not unpacker.unused_data)
    return replace(request, body=b"", complete=False)


def named_host(request: HttpRequest) -> str:
    """Return the name in the `Host` header, which the service's certificate must have."""
    return (urlsplit(f"//{request.header('host')}").hostname or "").rstrip(".")


def require_same_host(name: str, connection: HttpRequest, source: str) -> None:
    if canonical_host(name) != canonical_host(connection.host):
        raise AmbiguousRequestError(f'Its {source} is "{name}", which is not the host that it connected to')


def _require_one_meaning(request: HttpRequest) -> None:
    names = Counter(name.lower() for name, _ in request.headers)
    if not request.target.startswith("/") or "#" in request.target or request.method != request.method.upper():
        raise AmbiguousRequestError("It is meant for a proxy, or its first line is not a method and a path")
    if "transfer-encoding" in names and "content-length" in names:
        raise AmbiguousRequestError("It states the length of its body in two ways")
    if repeated := [name for name in names if names[name] > 1 and name in _SINGLE_HEADERS]:
        raise AmbiguousRequestError(f"It repeats the header {repeated[0]}")
    if rerouting := sorted(names.keys() & _REROUTING_HEADERS):
        raise AmbiguousRequestError(f"Its header {rerouting[0]} could send it elsewhere")
    try:
        authority = urlsplit(f"//{request.header('host')}")
        is_plain = authority.netloc == request.header("host") and "@" not in authority.netloc
        has_other_port = authority.port not in (None, request.port)
    except ValueError:
        is_plain, has_other_port = False, False
    if has_other_port or not is_plain:
        raise AmbiguousRequestError("Its Host header does not name the host and port that it connected to")
    require_same_host(named_host(request), request, "Host header")


def _end_to_end(request: HttpRequest) -> Headers:
    """Drop the headers that concern only the connection to toolvet, and any upgrade but that to a WebSocket."""
    dropped = set(_HOP_HEADERS)
    is_websocket = request.method == "GET" and request.header("upgrade").lower() == "websocket"
    # A compressed WebSocket could not be searched for keys.
    dropped.add("sec-websocket-extensions" if is_websocket else "upgrade")
    headers = []
    for name, value in request.headers:
        if name.lower() == "connection":
            options = (option.strip() for option in value.split(","))
            value = ", ".join(option for option in options if option.lower() in _CONNECTION_OPTIONS - dropped)
        if name.lower() not in dropped and (value or name.lower() != "connection"):
            headers.append((name, value))
    return tuple(headers)
