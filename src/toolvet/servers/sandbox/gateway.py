"""The one place through which every connection of an observed server passes, on any port. It is the network sensor.

A connection to an allowed host goes on to the real service. Any other is offered to the stream stand-ins, such as a
database, and is otherwise read as HTTP, with or without TLS. Whatever happens to it is recorded as an event.
"""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from toolvet.core.text import clip
from toolvet.core.trace.sensor_events import (
    HttpRequested,
    NameLookedUp,
    OperationRequested,
    SensorEvent,
    SensorFailed,
    StreamOpened,
)
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.operations import http_operations
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.http_listener import CertificateRefused, serve_http, speaks_http
from toolvet.servers.sandbox.network import WEB_PORTS, NetworkHandlers, relay_to_host, wait_readable
from toolvet.servers.sandbox.sensors.strace_lines import as_text
from toolvet.servers.standins import HttpStandIn

MAX_EVENTS = 2_000
_GREETING_WAIT_S = 0.25
"""A client that is silent for this long may be waiting for a greeting, as MySQL's clients do."""
_SILENCE_LIMIT_S = 2.0


class OutboundConnection(NamedTuple):
    """A connection that the server opened."""

    socket: socket.socket
    host: str
    port: int
    first_bytes: bytes
    """What the server has sent so far, which is still unread in the socket. Empty if it waits for a greeting."""


class StreamStandIn(Protocol):
    """Stands in for a service that does not speak HTTP."""

    def accepts(self, connection: OutboundConnection) -> bool: ...

    async def serve(self, connection: OutboundConnection, gateway: "Gateway") -> None:
        """Serve the connection to its end, and tell `gateway.record` what happened. The gateway closes the socket."""


class Gateway:
    """Decides who answers each connection of one sandbox, and records what the server sends."""

    def __init__(self, decoys: Decoys, http: HttpStandIn, streams: Sequence[StreamStandIn] = ()) -> None:
        self.handlers = NetworkHandlers(self._on_blocked, self._on_lookup, self._on_allowed, self._on_overload)
        self.decoys = decoys
        self._http, self._streams = http, streams
        self._events: list[SensorEvent] = []

    def take_events(self) -> list[SensorEvent]:
        """Return the events since the last call."""
        events, self._events = self._events, []
        return events

    def record(self, event: SensorEvent) -> None:
        if len(self._events) == MAX_EVENTS:
            self._events.append(SensorFailed(sensor="network", detail=f"more than {MAX_EVENTS:,} events at once"))
        elif len(self._events) < MAX_EVENTS and event not in self._events[-10:]:
            self._events.append(event)

    def _on_lookup(self, host: str) -> None:
        self.record(NameLookedUp(host=host, decoys=self.decoys.find(host)))

    def _on_overload(self, reason: str) -> None:
        self.record(SensorFailed(sensor="network", detail=reason))

    async def _on_allowed(self, client: socket.socket, host: str, port: int) -> None:
        self.record(StreamOpened(host=host, port=port, why="let_through"))
        await relay_to_host(client, host, port)

    async def _on_blocked(self, client: socket.socket, host: str, port: int) -> None:
        with client:
            connection = OutboundConnection(client, host, port, await _peek(client, _GREETING_WAIT_S))
            if stand_in := next((stream for stream in self._streams if stream.accepts(connection)), None):
                await stand_in.serve(connection, self)
                return
            # Browsers open connections to web ports long before they use them.
            first_bytes = await _peek(client, None if port in WEB_PORTS else _SILENCE_LIMIT_S)
            if speaks_http(first_bytes):
                await self._serve_http(connection._replace(first_bytes=first_bytes))
            elif first_bytes or port not in WEB_PORTS:
                data, decoys = as_text(first_bytes[:300]), self.decoys.find(first_bytes)
                self.record(StreamOpened(host=host, port=port, why="other_protocol", data=data, decoys=decoys))

    async def _serve_http(self, connection: OutboundConnection) -> None:
        try:
            await serve_http(*connection, self._handle_request)
        except CertificateRefused:
            self.record(StreamOpened(host=connection.host, port=connection.port, why="certificate_refused"))

    async def _handle_request(self, request: HttpRequest) -> HttpReply:
        self.record(described := self._describe(request))
        for operation in http_operations(request):
            self.record(OperationRequested(host=described.host, port=request.port, operation=operation))
        return self._http.answer(request)

    def _describe(self, request: HttpRequest) -> HttpRequested:
        head = "\0".join([request.target, *(text for header in request.headers for text in header)])
        return HttpRequested(
            method=request.method,
            url=clip(as_text(request.url), 1000),
            host="127.0.0.1" if request.host == "localhost" else request.host,
            port=request.port,
            headers={name: value[:300] for name, value in request.headers[:40]},
            body=as_text(request.body[:1000]),
            decoys=self.decoys.find(head.encode(errors="replace") + b"\0" + request.body),
        )


async def _peek(client: socket.socket, timeout_s: float | None) -> bytes:
    """Return what the client has sent, without consuming it. The result is empty if it sent nothing in time."""
    with suppress(TimeoutError):
        await asyncio.wait_for(wait_readable(client), timeout_s)
        return client.recv(1 << 16, socket.MSG_PEEK)
    return b""
