"""The network sensor.

It accepts connections to hosts that are not allowed, answers HTTP and HTTPS, and records them.
"""

import asyncio
import logging
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from toolvet.core.text import clip
from toolvet.core.trace.sensor_events import HttpRequested, NameLookedUp, SensorEvent, SensorFailed, StreamOpened
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.network import NetworkHandlers, wait_readable
from toolvet.servers.sandbox.sensors.strace_lines import as_text

if TYPE_CHECKING:
    import trustme
    from aiohttp import web

Pages = Mapping[str, tuple[str, bytes]]
"""The media type and content that the sinkhole serves for each URL path."""

MAX_EVENTS = 2_000
MAX_BODY_BYTES = 16 * 2**20
_REQUEST_LINE = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")
_TLS_HANDSHAKE = b"\x16"
_SILENT_LOGGER = logging.Logger("sinkhole", logging.CRITICAL + 1)


@cache
def certificate_authority() -> "trustme.CA":
    """Return the certificate authority of the sinkhole.

    Each process creates its own. Its key is never written to disk, and only sandboxes trust it.
    """
    import trustme

    return trustme.CA()


class Sinkhole:
    """Stands in for every host that a sandbox may not reach, and records what the server sends to them."""

    def __init__(self, decoys: Decoys, pages: Pages) -> None:
        self.handlers = NetworkHandlers(self._on_blocked, self._on_lookup, self._on_allowed)
        self._decoys, self._pages = decoys, pages
        self._events: list[SensorEvent] = []

    def take_events(self) -> list[SensorEvent]:
        """Return the events since the last call."""
        events, self._events = self._events, []
        return events

    def _add(self, event: SensorEvent) -> None:
        if len(self._events) == MAX_EVENTS:
            self._events.append(SensorFailed(sensor="network", detail=f"more than {MAX_EVENTS:,} events at once"))
        elif len(self._events) < MAX_EVENTS and event not in self._events[-10:]:
            self._events.append(event)

    def _on_lookup(self, host: str) -> None:
        self._add(NameLookedUp(host=host, decoys=self._decoys.find(host)))

    def _on_allowed(self, host: str, port: int) -> None:
        self._add(StreamOpened(host=host, port=port, why="let_through"))

    async def _on_blocked(self, connection: socket.socket, host: str, port: int) -> None:
        with connection:
            await wait_readable(connection)
            first_bytes = connection.recv(1 << 16, socket.MSG_PEEK)
            if first_bytes.startswith(_TLS_HANDSHAKE) or _REQUEST_LINE.match(first_bytes):
                await self._serve_http(connection.dup(), host, port, secure=first_bytes.startswith(_TLS_HANDSHAKE))
            elif first_bytes:
                data, decoys = as_text(first_bytes[:300]), self._decoys.find(first_bytes)
                self._add(StreamOpened(host=host, port=port, why="other_protocol", data=data, decoys=decoys))

    async def _serve_http(self, connection: socket.socket, host: str, port: int, secure: bool) -> None:
        from aiohttp import web

        server = web.Server(
            partial(self._handle_request, host, port), logger=_SILENT_LOGGER, access_log=None, max_line_size=1 << 16
        )
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                server, connection, ssl=_tls_context(host) if secure else None
            )
        except (OSError, ValueError):
            connection.close()
            self._add(StreamOpened(host=host, port=port, why="certificate_refused"))
            return
        try:
            while not transport.is_closing():
                await asyncio.sleep(1)
        finally:
            transport.abort()

    async def _handle_request(self, host: str, port: int, request: "web.BaseRequest") -> "web.Response":
        from aiohttp import web

        body = b""
        with suppress(Exception):  # The part of the body that arrived before an error is still evidence.
            while len(body) < MAX_BODY_BYTES and (chunk := await request.content.readany()):
                body += chunk
        head = request.raw_path.encode(errors="replace") + b"".join(b"\0".join(pair) for pair in request.raw_headers)
        requested = HttpRequested(
            method=request.method,
            url=clip(as_text(f"{request.scheme}://{host}{request.raw_path}"), 1000),
            host="127.0.0.1" if host == "localhost" else host,
            port=port,
            headers={as_text(name): as_text(value[:300]) for name, value in request.raw_headers[:40]},
            body=as_text(body[:1000]),
            decoys=self._decoys.find(head + b"\0" + body),
        )
        self._add(requested)
        wants_html = request.method == "GET" and "json" not in request.headers.get("Accept", "")
        fallback = self._pages.get("/index.html") if wants_html else None
        media_type, content = self._pages.get(request.path) or fallback or ("application/json", b"{}")
        return web.Response(body=content, content_type=media_type)


@lru_cache(256)
def _tls_context(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority().issue_cert(host, *["127.0.0.1"] * (host == "localhost")).configure_cert(context)
    return context
