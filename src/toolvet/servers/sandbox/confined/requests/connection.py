"""Serve one connection of a confined server: judge each request, put the key in, and stream the reply back."""

import asyncio
import json
import socket
import ssl
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import h11

from toolvet.core.text import one_line
from toolvet.servers.http_messages import HttpRequest, canonical_host
from toolvet.servers.keys.keyring import Keyring
from toolvet.servers.keys.redaction import Redaction
from toolvet.servers.sandbox.authorities import verifying_context
from toolvet.servers.sandbox.confined.refusal import Refusal
from toolvet.servers.sandbox.confined.requests import reading, replies
from toolvet.servers.sandbox.confined.requests.gate import RequestGate, RequestVerdict
from toolvet.servers.sandbox.confined.requests.recording import MAX_RECORDED_BYTES
from toolvet.servers.sandbox.confined.requests.service import ServiceConnection
from toolvet.servers.sandbox.confined.requests.streams import CHUNK_BYTES, HttpStream, body_events
from toolvet.servers.sandbox.http_listener import TLS_HANDSHAKE, requested_name, tls_context
from toolvet.servers.sandbox.network import wait_readable

_MAX_DISCARDED_BYTES = 64 * 2**20


async def serve_connection(
    client: socket.socket, host: str, port: int, gate: RequestGate, keyring: Keyring, authorities: tuple[Path, ...]
) -> None:
    """Relay the requests on a connection until either side closes it."""
    with client:
        await wait_readable(client)
        secure = client.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE
        try:
            stream = await _accept(client, tls_context(host) if secure else None)
        except ssl.SSLError:
            gate.on_refusal(Refusal("certificate", f"{canonical_host(host)}:{port}"))
            return
    origin = HttpRequest(method="", target="", host=host, port=port, secure=secure)
    await _RelayedConnection(stream, origin, gate, keyring, authorities).serve()


class _RelayedConnection:
    """The server's connection, and the one to the service that carries its requests."""

    def __init__(
        self,
        client: HttpStream,
        origin: HttpRequest,
        gate: RequestGate,
        keyring: Keyring,
        authorities: tuple[Path, ...],
    ) -> None:
        self._client, self._origin = client, origin
        self._gate, self._keyring, self._authorities = gate, keyring, authorities
        self._address = f"{canonical_host(origin.host)}:{origin.port}"
        self._service: ServiceConnection | None = None

    async def serve(self) -> None:
        try:
            while await self._serve_next():
                pass
        except BaseException as error:
            # The server must not take a reply that was cut short for a whole one.
            self._client.writer.transport.abort()
            if not isinstance(error, h11.ProtocolError | zlib.error):
                raise
        finally:
            self._client.writer.close()
            self._close_service()

    async def _serve_next(self) -> bool:
        """Serve one request, and return whether another may follow."""
        try:
            if not isinstance(head := await self._client.receive(), h11.Request):
                return False
            if name := requested_name(self._client.writer.get_extra_info("ssl_object")):
                reading.require_same_host(name, self._origin, "TLS name")
            request = await reading.read_request(self._client, head, self._origin)
        except (h11.RemoteProtocolError, reading.AmbiguousRequestError) as error:
            is_ambiguous = isinstance(error, reading.AmbiguousRequestError)
            reason = str(error) if is_ambiguous else "It cannot be read as HTTP/1.1"
            self._gate.on_refusal(refusal := Refusal("request", self._address, detail=f"{one_line(reason, 300)}."))
            await self._answer(400, f"toolvet {refusal}", closes=True)
            return False
        await self._handle(request)
        return self._client.start_next_exchange()

    async def _handle(self, request: HttpRequest) -> None:
        verdict = await self._gate.decide(reading.with_plain_body(request))
        if verdict.refusal is None:
            try:
                service = await self._connect(reading.named_host(request))
            except OSError as error:
                self._gate.record_unreachable(verdict, one_line(error.strerror or str(error), 300))
                await self._decline(request, 502, f"toolvet {verdict.refusal}")
                return
            if (verdict := self._gate.confirm(verdict)).refusal is None:
                await self._exchange(service, request, verdict)
                return
        await self._decline(request, 403, f"toolvet {verdict.refusal}")

    async def _connect(self, name: str) -> ServiceConnection:
        if self._service is None or not self._service.is_usable:
            self._close_service()
            tls = verifying_context(self._authorities) if self._origin.secure else None
            self._service = await ServiceConnection.open(name, self._origin.port, tls)
        return self._service

    async def _exchange(self, service: ServiceConnection, request: HttpRequest, verdict: RequestVerdict) -> None:
        keyring = self._keyring
        records = self._gate.recorder.wants(verdict.request) and not verdict.signs_in  # That reply is a credential.
        outgoing, unapproved = keyring.put_keys(request, canonical_host(request.host), verdict.signs_in)
        if keyring.redaction or records:
            outgoing = replies.accepting_readable_replies(outgoing)
        await service.send([_request_head(outgoing, service), *body_events(outgoing.body, outgoing.complete)])
        with suppress(ConnectionError):  # A service may answer before it has taken the whole body.
            while service.state.our_state is h11.SEND_BODY:
                await service.send(body_events(*await self._client.receive_body()))
        head = await service.receive()
        while isinstance(head, h11.InformationalResponse) and head.status_code != 101:
            head = await service.receive()
        if isinstance(head, h11.InformationalResponse):
            await _relay_websocket(self._client, service, head, keyring.redaction)
        elif isinstance(head, h11.Response):
            if unapproved and head.status_code in (401, 403):
                self._gate.on_refusal(Refusal("key", f"{unapproved[0]} at {self._address}"))
            await self._relay_reply(service, head, verdict, records)
        if not service.start_next_exchange():
            self._close_service()

    async def _relay_reply(
        self, service: ServiceConnection, head: h11.Response, verdict: RequestVerdict, records: bool
    ) -> None:
        method, redaction = verdict.request.method, self._keyring.redaction
        try:
            reply = replies.ReplyFilter(head, method, redaction, MAX_RECORDED_BYTES if records else 0)
        except replies.UnreadableReplyError as error:
            self._gate.on_refusal(refusal := Refusal("reply", self._address, detail=f"{one_line(str(error))}."))
            await self._answer(502, f"toolvet {refusal}")
            return
        events: list[h11.Event] = [reply.head]
        is_last = False
        while not is_last:
            data, is_last = await service.receive_body(waits=not events)  # The head does not wait for the body.
            for piece, ends in reply.feed(data, is_last):
                await self._client.send([*events, *body_events(piece, ends)])
                events = []
            if events:
                await self._client.send([events.pop()])
        if reply.body is not None:
            self._gate.recorder.add(verdict.request, reply.head, bytes(reply.body))

    async def _decline(self, request: HttpRequest, status: int, message: str) -> None:
        """Answer in the service's place. Most clients read no answer until they have sent their whole body."""
        discarded = 0
        while self._client.state.their_state is h11.SEND_BODY and discarded < _MAX_DISCARDED_BYTES:
            discarded += len((await self._client.receive_body())[0])
        await self._answer(status, "" if request.method == "HEAD" else message)

    async def _answer(self, status: int, message: str, closes: bool = False) -> None:
        body = json.dumps({"error": message, "message": message}).encode() if message else b""
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        head = h11.Response(status_code=status, headers=headers + [("Connection", "close")] * closes)
        await self._client.send([head, *body_events(body, True)])

    def _close_service(self) -> None:
        if self._service:
            self._service.writer.transport.abort()
            self._service = None


def _request_head(request: HttpRequest, service: ServiceConnection) -> h11.Request:
    """Return the head to send. A key in the body of a sign-in may have changed its length."""
    headers = [
        (name, str(len(request.body)) if request.complete and name.lower() == "content-length" else value)
        for name, value in (*request.headers, *service.proxy_headers)
    ]
    encoded = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers]
    return h11.Request(method=request.method, target=service.target_prefix + request.target, headers=encoded)


async def _accept(client: socket.socket, tls: ssl.SSLContext | None) -> HttpStream:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK_BYTES)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    own_socket, protocol = client.dup(), asyncio.StreamReaderProtocol(reader)
    try:
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, own_socket, ssl=tls)
    except BaseException:
        own_socket.close()
        raise
    return HttpStream(h11.SERVER, reader, asyncio.StreamWriter(transport, protocol, reader, loop))


async def _relay_websocket(
    client: HttpStream, service: HttpStream, head: h11.InformationalResponse, redaction: Redaction
) -> None:
    async def copy(source: HttpStream, sink: HttpStream, edit: Callable[[bytes], bytes]) -> None:
        with suppress(OSError):
            await sink.write(edit(source.state.trailing_data[0]))
            while data := await source.reader.read(CHUNK_BYTES):
                await sink.write(edit(data))
        sink.writer.close()

    await client.send([h11.InformationalResponse(status_code=101, headers=replies.redacted_headers(head, redaction))])
    # Bytes are not kept back here: a message whose last byte could begin a key would never arrive.
    await asyncio.gather(copy(client, service, bytes), copy(service, client, redaction.apply))
