"""A socket that is read by exact lengths, and that can change to TLS in mid-stream as SQL protocols require."""

import asyncio
import socket
import ssl
from collections.abc import Coroutine
from typing import Any

MAX_MESSAGE_BYTES = 64 * 2**20
_CHUNK_BYTES = 1 << 16


class UnreadableMessage(Exception):
    """The peer sent something that its protocol does not allow, or that is too large to examine."""


class ByteStream:
    """One end of a connection. Reading raises `EOFError` once the peer has closed it."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._buffer = bytearray()
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._sending = asyncio.Lock()

    def accept_tls(self, context: ssl.SSLContext) -> None:
        """Treat all that is still unread as TLS from a client. The next read makes the handshake."""
        self._incoming.write(self._take(len(self._buffer)))
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    async def peek(self) -> bytes:
        if not self._buffer:
            await self._fill()
        return bytes(self._buffer)

    async def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_MESSAGE_BYTES:
            raise UnreadableMessage
        while len(self._buffer) < size:
            await self._fill()
        return self._take(size)

    async def read_line(self) -> bytes:
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _CHUNK_BYTES:
                raise UnreadableMessage
            await self._fill()
        return self._take(end + 1)

    async def write(self, data: bytes) -> None:
        async with self._sending:
            if self._tls and data:
                self._tls.write(data)
            if wire_bytes := self._outgoing.read() if self._tls else data:
                await asyncio.get_running_loop().sock_sendall(self.socket, wire_bytes)

    async def copy_to(self, sink: "ByteStream") -> None:
        while True:
            await sink.write(self._take(len(await self.peek())))

    def _take(self, size: int) -> bytes:
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    async def _fill(self) -> None:
        await asyncio.sleep(0)  # A peer that never pauses must not starve the other tasks.
        if not (chunk := await (self._decrypt(self._tls) if self._tls else self._receive())):
            raise EOFError
        self._buffer += chunk

    async def _receive(self) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self.socket, _CHUNK_BYTES)

    async def _decrypt(self, tls: ssl.SSLObject) -> bytes:
        while True:
            try:
                return tls.read(_CHUNK_BYTES)
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    await self.write(b"")
            if not (chunk := await self._receive()):
                return b""
            self._incoming.write(chunk)


async def run_both_ways(*directions: Coroutine[Any, Any, None]) -> None:
    """Run the directions of a relay until one ends, and raise what ended it."""
    tasks = [asyncio.create_task(direction) for direction in directions]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()


def as_text(data: bytes) -> str:
    return data.decode(errors="replace")
