"""One side of an HTTP/1.1 connection: h11's state machine on asyncio's streams."""

import asyncio
from collections.abc import Iterable

import h11

CHUNK_BYTES = 1 << 18
MAX_HEAD_BYTES = 1 << 17


class HttpStream:
    def __init__(
        self, role: type[h11.CLIENT | h11.SERVER], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)
        self.reader, self.writer = reader, writer

    async def receive(self) -> object:
        """Return the next h11 event. Raises `h11.RemoteProtocolError` if the peer breaks the protocol."""
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.reader.read(CHUNK_BYTES))
        return event

    async def receive_body(self, waits: bool = True) -> tuple[bytes, bool]:
        """Return as much of a body as has arrived, and whether that is its end. Trailers are dropped."""
        chunks, event = [], await self.receive() if waits else self.state.next_event()
        while isinstance(event, h11.Data):
            chunks.append(event.data)
            event = self.state.next_event()
        return b"".join(chunks), event is not h11.NEED_DATA

    async def send(self, events: Iterable[h11.Event]) -> None:
        """Send events in one write, and wait while the peer is behind, which keeps memory use flat."""
        await self.write(b"".join(self.state.send(event) or b"" for event in events))

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()

    def start_next_exchange(self) -> bool:
        """Prepare for another request, and return whether the connection can carry one."""
        if self.state.our_state is h11.DONE and self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
            return True
        return False


def body_events(data: bytes, is_last: bool) -> list[h11.Event]:
    return [*([h11.Data(data=data)] if data else []), *([h11.EndOfMessage()] if is_last else [])]
