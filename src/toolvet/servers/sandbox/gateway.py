"""The one place through which every connection of an observed server passes, on any port. It is the network sensor.

A connection is offered to the stream stand-ins, such as a database, and is otherwise read as HTTP, with or without TLS.
Of what is meant for an allowed host, the run's `LiveAccess` says how much goes on to the real service.
Whatever happens to a connection is recorded as an event.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from toolvet.config.services import find_service
from toolvet.core.text import clip
from toolvet.core.timeouts import wait_for
from toolvet.core.trace.sensor_events import (
    AnsweredBy,
    HttpRequested,
    NameLookedUp,
    Operation,
    OperationRequested,
    SensorEvent,
    SensorFailed,
    StreamOpened,
)
from toolvet.core.wire import Json
from toolvet.servers.http_messages import HttpReply, HttpRequest, canonical_host
from toolvet.servers.keys.positions import find_positions, is_signed
from toolvet.servers.live_access import LiveAccess, ServiceRules
from toolvet.servers.operations import http_operations, is_vouched_for, with_parameters
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.http_listener import CertificateRefused, serve_http, speaks_http
from toolvet.servers.sandbox.live_services import can_be_read_in_passing, forward, only_reads
from toolvet.servers.sandbox.network import WEB_PORTS, NetworkHandlers, relay_to_host, wait_readable
from toolvet.servers.sandbox.sensors.strace_lines import as_text
from toolvet.servers.standins import HttpStandIn

MAX_EVENTS = 2_000
_GREETING_WAIT_S = 0.25
"""A client that is silent for this long may be waiting for a greeting, as MySQL's clients do."""
_SILENCE_LIMIT_S = 2.0
_REAL_SERVICE: AnsweredBy = "service"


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

    def __init__(
        self, decoys: Decoys, http: HttpStandIn, streams: Sequence[StreamStandIn] = (), *, rules: ServiceRules
    ) -> None:
        self.handlers = NetworkHandlers(self._serve, self._on_lookup, self._on_allowed, self._on_overload)
        self.decoys = decoys
        self._http, self._streams = http, streams
        self.arguments: Json = {}
        """The arguments of the latest tool call. Their values become the parameters in the names of operations."""
        self.withheld_requests = 0
        self.withheld_streams: set[str] = set()
        """The allowed hosts, as `host:port`, to which a connection was not passed because it could not be read."""
        self._rules = rules
        self._refused_certificate: set[tuple[str, int]] = set()
        self._events: list[SensorEvent] = []

    def take_events(self) -> list[SensorEvent]:
        """Return the events since the last call."""
        events, self._events = self._events, []
        return events

    def record(self, event: SensorEvent) -> None:
        if isinstance(event, OperationRequested):
            named = with_parameters(event.operation, self.arguments)
            event = replace(event, operation=self._apply_vouching(named, event.host, event.port))
        if len(self._events) == MAX_EVENTS:
            self._events.append(SensorFailed(sensor="network", detail=f"more than {MAX_EVENTS:,} events at once"))
        elif len(self._events) < MAX_EVENTS and event not in self._events[-10:]:
            self._events.append(event)

    def _on_lookup(self, host: str) -> None:
        self.record(NameLookedUp(host=host, decoys=self.decoys.find(host)))

    def _on_overload(self, reason: str) -> None:
        self.record(SensorFailed(sensor="network", detail=reason))

    async def _on_allowed(self, client: socket.socket, host: str, port: int) -> None:
        access = self._rules.live_access
        if access is LiveAccess.NOTHING:
            await self._serve(client, host, port)
        elif access is LiveAccess.READS or (
            access is LiveAccess.EVERYTHING and await self._can_read(client, host, port)
        ):
            await self._serve(client, host, port, is_live=True)
        else:
            self.record(StreamOpened(host=canonical_host(host), port=port, why="let_through"))
            await relay_to_host(client, host, port)

    async def _can_read(self, client: socket.socket, host: str, port: int) -> bool:
        first_bytes = await _peek(client, None if port in WEB_PORTS else _GREETING_WAIT_S)
        return (host, port) not in self._refused_certificate and can_be_read_in_passing(first_bytes, port)

    async def _serve(self, client: socket.socket, host: str, port: int, is_live: bool = False) -> None:
        with client:
            connection = OutboundConnection(client, host, port, await _peek(client, _GREETING_WAIT_S))
            if stand_in := next((stream for stream in self._streams if stream.accepts(connection)), None):
                self.withheld_streams |= {f"{host}:{port}"} if is_live else set()
                await stand_in.serve(connection, self)
                return
            # Browsers open connections to web ports long before they use them.
            first_bytes = await _peek(client, None if port in WEB_PORTS else _SILENCE_LIMIT_S)
            if speaks_http(first_bytes):
                await self._serve_http(connection._replace(first_bytes=first_bytes), is_live)
            elif first_bytes or port not in WEB_PORTS:
                data, decoys = as_text(first_bytes[:300]), self.decoys.find(first_bytes)
                self._record_unread(
                    StreamOpened(host=host, port=port, why="other_protocol", data=data, decoys=decoys), is_live
                )

    async def _serve_http(self, connection: OutboundConnection, is_live: bool) -> None:
        host, port = connection.host, connection.port
        try:
            await serve_http(*connection, partial(self._handle_request, is_live=is_live))
        except CertificateRefused:
            self._refused_certificate.add((host, port))
            self._record_unread(StreamOpened(host=host, port=port, why="certificate_refused"), is_live)

    def _record_unread(self, stream: StreamOpened, is_live: bool) -> None:
        is_withheld = is_live and self._rules.live_access is LiveAccess.READS
        if is_withheld:
            self.withheld_streams.add(f"{stream.host}:{stream.port}")
        self.record(replace(stream, host=canonical_host(stream.host), why="withheld" if is_withheld else stream.why))

    async def _handle_request(self, request: HttpRequest, is_live: bool) -> HttpReply:
        operations = http_operations(request)
        passes = is_live and (self._rules.live_access is LiveAccess.EVERYTHING or self._only_reads(request, operations))
        self.withheld_requests += is_live and not passes
        self.record(self._describe(request, all(operation.signs_in for operation in operations)))
        reply, answered_by = (None, _REAL_SERVICE) if passes else self._http.answer(request)
        host = canonical_host(request.host)
        for operation in operations:
            self.record(OperationRequested(host=host, port=request.port, operation=operation, answered_by=answered_by))
        return reply or await forward(request, self._rules.authorities)

    def _only_reads(self, request: HttpRequest, operations: Sequence[Operation]) -> bool:
        """Tell whether a request reads both as it was sent and with the arguments' values taken as parameters."""
        readings = [*operations, *(with_parameters(operation, self.arguments) for operation in operations)]
        return only_reads(self._apply_vouching(each, request.host, request.port) for each in readings)

    def _apply_vouching(self, operation: Operation, host: str, port: int) -> Operation:
        vouched = find_service(self._rules.services, host, port).reads
        return replace(operation, effect="reads") if is_vouched_for(operation, vouched) else operation

    def _describe(self, request: HttpRequest, signs_in: bool) -> HttpRequested:
        head = "\0".join([request.target, *(text for header in request.headers for text in header)])
        return HttpRequested(
            method=request.method,
            url=clip(as_text(request.url), 1000),
            host=canonical_host(request.host),
            port=request.port,
            headers={name: value[:300] for name, value in request.headers[:40]},
            body=as_text(request.body[:1000]),
            decoys=self.decoys.find(head.encode(errors="replace") + b"\0" + request.body),
            keys=find_positions(request, self.decoys.own_keys, signs_in),
            signed=is_signed(request),
            for_proxy=not request.target.startswith(("/", "*")),
        )


async def _peek(client: socket.socket, timeout_s: float | None) -> bytes:
    """Return what the client has sent, without consuming it. The result is empty if it sent nothing in time."""
    with suppress(TimeoutError):
        await wait_for(wait_readable(client), timeout_s)
        return client.recv(1 << 16, socket.MSG_PEEK)
    return b""
