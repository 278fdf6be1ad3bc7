"""Read HTTP requests from a connection that a sandboxed server opened, ending its TLS with toolvet's own authority."""

import asyncio
import logging
import re
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.sandbox.sensors.strace_lines import as_text

if TYPE_CHECKING:
    import trustme
    from aiohttp import web

MAX_BODY_BYTES = 16 * 2**20
_REQUEST_LINE = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")
TLS_HANDSHAKE = b"\x16"
_SILENT_LOGGER = logging.Logger("gateway", logging.CRITICAL + 1)
_requested_names: WeakKeyDictionary[object, str | None] = WeakKeyDictionary()

RequestHandler = Callable[[HttpRequest], Awaitable[HttpReply]]


class CertificateRefused(Exception):
    """The client ended the TLS handshake, as one does that trusts only its own list of authorities."""


@cache
def certificate_authority() -> "trustme.CA":
    """Return the certificate authority that signs for every host that toolvet stands in for.

    Each process creates its own. Its key is never written to disk, and only sandboxes trust it.
    """
    import trustme

    return trustme.CA()


@lru_cache(256)
def tls_context(host: str) -> ssl.SSLContext:
    """Return a server's TLS context with a certificate for `host`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority().issue_cert(host, *["127.0.0.1"] * (host == "localhost")).configure_cert(context)
    context.sni_callback = _remember_name
    return context


def requested_name(tls: ssl.SSLObject | None) -> str | None:
    """Return the host name that a client asked for in its TLS handshake, if it named one."""
    return _requested_names.get(tls) if tls else None


def _remember_name(tls: object, name: str | None, _: object) -> None:
    _requested_names[tls] = name


def speaks_http(first_bytes: bytes) -> bool:
    """Tell whether a connection starts with an HTTP request or with a TLS handshake, which may hide one."""
    return first_bytes.startswith(TLS_HANDSHAKE) or _REQUEST_LINE.match(first_bytes) is not None


async def serve_http(client: socket.socket, host: str, port: int, first_bytes: bytes, handle: RequestHandler) -> None:
    """Give each request on the connection to `handle`, until the client closes it. Raises `CertificateRefused`."""
    from aiohttp import web

    secure = first_bytes.startswith(TLS_HANDSHAKE)

    async def respond(incoming: web.BaseRequest) -> web.Response:
        reply = await handle(await _read_request(incoming, host, port, secure))
        headers = [("Content-Type", reply.media_type)] * bool(reply.media_type) + list(reply.headers)
        return web.Response(body=reply.body, status=reply.status, headers=headers)

    server = web.Server(respond, logger=_SILENT_LOGGER, access_log=None, max_line_size=1 << 16)
    own_socket = client.dup()
    try:
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
            server, own_socket, ssl=tls_context(host) if secure else None
        )
    except (OSError, ValueError):
        own_socket.close()
        raise CertificateRefused from None
    client.close()  # While this copy is open, a client that reads to the end of the stream would wait.
    try:
        while not transport.is_closing():
            await asyncio.sleep(1)
    finally:
        transport.abort()


async def _read_request(incoming: "web.BaseRequest", host: str, port: int, secure: bool) -> HttpRequest:
    if incoming.headers.get("Expect", "").lower() == "100-continue":
        await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body, complete = bytearray(), False
    with suppress(Exception):  # The part of the body that arrived before an error is still evidence.
        while len(body) <= MAX_BODY_BYTES and (chunk := await incoming.content.readany()):
            body += chunk
        complete = len(body) <= MAX_BODY_BYTES
    return HttpRequest(
        method=incoming.method,
        host=host,
        port=port,
        secure=secure,
        target=as_text(incoming.raw_path),
        headers=tuple((as_text(name), as_text(value)) for name, value in incoming.raw_headers),
        body=bytes(body),
        complete=complete,
    )
