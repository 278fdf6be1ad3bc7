"""An event stream that outlives its connection, so that a legacy client can resume it with `Last-Event-ID`."""

from collections import deque

from toolvet.transport.serve.connection import Connection
from toolvet.wire import Cause, Delivered, Kind, Message, NotSent, Outcome
from toolvet.wire.framing import ServerSentEvent

KEPT_BYTES = 2**20
"""Of each stream's latest events. The very last is kept whatever its size."""
_RETRY_MS = 1000
NOT_A_MESSAGE = NotSent(Cause.PROTOCOL, "HTTP has no place for it")


class Stream:
    def __init__(self, name: str) -> None:
        self.name = name
        self.connection: Connection | None = None
        self.is_complete = False
        self._count = 0
        self._written = 0
        self._kept: deque[bytes] = deque()
        self._kept_bytes = 0

    @property
    def is_connected(self) -> bool:
        return self.connection is not None and self.connection.is_open

    def priming_event(self) -> bytes:
        """Gives the client an id to resume from before there is any message."""
        return b"id: %b-0\nretry: %d\ndata: \n\n" % (self.name.encode(), _RETRY_MS)

    def keep(self, message: Message) -> bytes:
        self._count += 1
        event = ServerSentEvent(message.raw, id=f"{self.name}-{self._count}").encode()
        self._kept.append(event)
        self._kept_bytes += len(event)
        while self._kept_bytes > KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= len(self._kept.popleft())
        return event

    async def write(self, message: Message) -> Outcome:
        if message.kind in (Kind.INVALID, Kind.RESPONSE):
            return NOT_A_MESSAGE
        event, number = self.keep(message), self._count
        if self.connection and await self.connection.write(event):
            self._written = number
        return Delivered()

    async def interrupt(self) -> None:
        """End the connection as the server ended ours, if the client was given an id to resume from."""
        if (connection := self.connection) and connection.preamble and await connection.write(b""):
            connection.end()

    async def resume(self, connection: Connection, after: int | None) -> None:
        """Send what followed event `after`, or else whatever no connection took, and go on from there."""
        if self.connection:
            self.connection.end()
        self.connection = connection
        missed = self._count - (self._written if after is None else after)
        self._written, was_complete = self._count, self.is_complete
        await connection.write(b"".join(list(self._kept)[-missed:]) if missed > 0 else b"")
        if was_complete:
            connection.end()
