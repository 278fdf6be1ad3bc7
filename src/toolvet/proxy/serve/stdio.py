"""Serve clients that write one message per line, on a pair of pipes or on a Unix socket.

This is the hot path: a message costs one task and no timer. When a client stops reading, its input is paused and the
server's notifications wait, so no buffer grows without limit.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from toolvet.core.errors import ToolvetError
from toolvet.core.timeouts import wait_for
from toolvet.core.wire import Delivered, Message, MessageKind, Outcome
from toolvet.core.wire.framing import MAX_MESSAGE_BYTES, FrameTooLargeError, LineFramer, as_line
from toolvet.proxy.serve.replies import DEFAULT_DELIVERY, drip, reply_for
from toolvet.proxy.serve.server_requests import CLIENT_GONE, ServerRequests
from toolvet.proxy.serve.service import MAX_IN_FLIGHT, Caller, Service


async def serve_pipes(
    service: Service, server: str, caller: Caller, streams: tuple[BinaryIO, BinaryIO], linger_s: float
) -> None:
    """Serve one client until its input ends or its output closes.

    After the input ends, open calls get `linger_s` to finish.
    """
    loop = asyncio.get_running_loop()
    _, output = await loop.connect_write_pipe(_ClientWriter, streams[1])
    _, client = await loop.connect_read_pipe(lambda: _ClientReader(service, server, caller, output), streams[0])
    await client.serve(linger_s)
    if client.failure:
        raise ToolvetError(f"stopped reading the client's input: {client.failure}")


@asynccontextmanager
async def serve_socket(
    service: Service, server: str, caller: Caller, path: Path | str, linger_s: float
) -> AsyncIterator[None]:
    """Serve each connection to a Unix socket as if it were a pair of pipes."""
    client_tasks: set[asyncio.Task[None]] = set()

    def on_connect(client: _ClientReader) -> None:
        client_tasks.add(task := asyncio.create_task(client.serve(linger_s)))
        task.add_done_callback(client_tasks.discard)

    listener = await asyncio.get_running_loop().create_unix_server(
        lambda: _SocketProtocol(_ClientReader(service, server, caller, _ClientWriter()), on_connect), str(path)
    )
    try:
        yield
    finally:
        listener.close()
        for task in client_tasks:
            task.cancel()
        await asyncio.gather(*client_tasks, return_exceptions=True)


class _ClientWriter(asyncio.Protocol):
    """Writes messages to the client in order, and waits while the pipe is full."""

    transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._writable = asyncio.Event()
        self._writable.set()
        self._write_lock = asyncio.Lock()
        self._queued = 0

    def connection_made(self, transport: asyncio.WriteTransport) -> None:  # type: ignore[override]
        self.transport = transport

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._writable.set()
        self.closed.set_result(None)

    async def write(self, message: Message, drip_s: float = 0.0) -> Outcome:
        line = as_line(message.raw)
        if not (drip_s or self._queued) and self._writable.is_set():
            return self._write_now(line)
        self._queued += 1
        try:
            async with self._write_lock:
                await self._writable.wait()
                return await self._drip(line, drip_s) if drip_s else self._write_now(line)
        finally:
            self._queued -= 1

    async def _drip(self, line: bytes, seconds: float) -> Outcome:
        return [self._write_now(piece) async for piece in drip(line, seconds)][-1]

    def _write_now(self, data: bytes) -> Outcome:
        if self.transport.is_closing():
            return CLIENT_GONE
        self.transport.write(data)
        return Delivered()


class _ClientReader(asyncio.Protocol):
    """Reads the client's messages, and runs each exchange in a task. Reading pauses while too many are open."""

    _transport: asyncio.ReadTransport

    def __init__(self, service: Service, server: str, caller: Caller, output: _ClientWriter) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.drained: asyncio.Future[None] = self._loop.create_future()
        self.failure: FrameTooLargeError | None = None
        self.output = output
        self._framer = LineFramer()
        self._server_requests = ServerRequests()
        self._session = service.open_session(
            server, caller, lambda sent: self._server_requests.send(sent, output.write)
        )
        self._in_flight: dict[asyncio.Task[None] | None, Message] = {}
        self._in_flight_bytes = 0
        self._paused = False

    async def serve(self, linger_s: float) -> None:
        output_closed = self.output.closed
        try:
            await asyncio.wait([self.ended, output_closed], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([self.drained, output_closed], return_when=asyncio.FIRST_COMPLETED, timeout=linger_s)
        finally:
            await self._close()
        with suppress(TimeoutError):
            await wait_for(asyncio.shield(output_closed), linger_s)

    def connection_made(self, transport: asyncio.ReadTransport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            for line in self._framer.feed(data):
                self._receive(line)
        except FrameTooLargeError as error:
            self.failure = error
            self._transport.close()
        if self._is_full() and not self._transport.is_closing():
            self._paused = True
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self._receive(self._framer.finish())

    def connection_lost(self, exc: Exception | None) -> None:
        self._server_requests.close()
        self.ended.set_result(None)
        self._check_drained()

    def _is_full(self) -> bool:
        return len(self._in_flight) >= MAX_IN_FLIGHT or self._in_flight_bytes > MAX_MESSAGE_BYTES

    def _receive(self, line: bytes) -> None:
        if not line or line.isspace():
            return
        message = Message.parse(line)
        if message.kind is MessageKind.REQUEST or not self._server_requests.take_reply(message):
            self._in_flight_bytes += len(line)
            self._in_flight[self._loop.create_task(self._handle_message(message))] = message

    async def _handle_message(self, message: Message) -> None:
        try:
            outcome = await self._session.handle(message)
            delivery = outcome.delivery or DEFAULT_DELIVERY
            if delivery.disconnect:
                self.output.transport.close()
            elif (reply := reply_for(message, outcome)) is not None:
                await self.output.write(reply, delivery.drip_s)
        finally:
            self._finish_exchange(message)

    def _finish_exchange(self, message: Message) -> None:
        del self._in_flight[asyncio.current_task(self._loop)]
        self._in_flight_bytes -= len(message.raw)
        if self.ended.done():
            self._check_drained()
        elif self._paused and not self._is_full() and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()

    def _check_drained(self) -> None:
        # A subscription never finishes, so it is not waited for.
        if not self.drained.done() and all(each.method == "subscriptions/listen" for each in self._in_flight.values()):
            self.drained.set_result(None)

    async def _close(self) -> None:
        self._server_requests.close()
        try:
            await self._session.close()
            tasks = [task for task in self._in_flight if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            self._transport.close()
            self.output.transport.close()


class _SocketProtocol(asyncio.Protocol):
    """Connects a client's reader and writer to one socket, which carries both directions."""

    def __init__(self, client: _ClientReader, on_connect: Callable[[_ClientReader], None]) -> None:
        self._client = client
        self._on_connect = on_connect

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._client.output.connection_made(transport)
        self._client.connection_made(transport)
        self._on_connect(self._client)

    def data_received(self, data: bytes) -> None:
        self._client.data_received(data)

    def eof_received(self) -> bool:
        self._client.eof_received()
        self._client.connection_lost(None)
        return True

    def pause_writing(self) -> None:
        self._client.output.pause_writing()

    def resume_writing(self) -> None:
        self._client.output.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._client.output.connection_lost(exc)
