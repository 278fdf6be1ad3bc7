"""An event stream that outlives its connection, so that a legacy client can resume it with `Last-Event-ID`."""

from collections import deque

from toolvet.core.wire import Cause, Delivered, Message, MessageKind, NotSent, Outcome
from toolvet.core.wire.framing import ServerSentEvent
from toolvet.proxy.serve.connection import HttpConnection

MAX_KEPT_BYTES = 2**20
"""How many bytes of a stream's latest events are kept for resuming. The last event is kept whatever its size."""
_RETRY_MS = 1000
NOT_STREAMABLE = NotSent(Cause.PROTOCOL, "this kind of message cannot be sent on an HTTP event stream")


class ResumableStream:
    def __init__(self, name: str) -> None:
        self.name = name
        self.connection: HttpConnection | None = None
        self.is_complete = False
        self._last_number = 0
        self._last_written = 0
        self._kept: deque[bytes] = deque()
        self._kept_bytes = 0

    @property
    def is_connected(self) -> bool:
        return self.connection is not None and self.connection.is_open

    def priming_event(self) -> bytes:
        """Return an event without data, which gives the client an id to resume from before the first message."""
        return b"id: %b-0\nretry: %d\ndata: \n\n" % (self.name.encode(), _RETRY_MS)

    def store_event(self, message: Message) -> bytes:
        """Number the message, keep it for resuming, and return it encoded as an event."""
        self._last_number += 1
        event = ServerSentEvent(message.raw, id=f"{self.name}-{self._last_number}").encode()
        self._kept.append(event)
        self._kept_bytes += len(event)
        while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= len(self._kept.popleft())
        return event

    async def write(self, message: Message) -> Outcome:
        if message.kind in (MessageKind.INVALID, MessageKind.RESPONSE):
            return NOT_STREAMABLE
        event, number = self.store_event(message), self._last_number
        if self.connection and await self.connection.write(event):
            self._last_written = number
        return Delivered()

    async def interrupt(self) -> None:
        """Pass on the server's interruption by ending the connection, if the client has an id to resume from."""
        if (connection := self.connection) and connection.preamble and await connection.write(b""):
            connection.end()

    async def resume(self, connection: HttpConnection, after: int | None) -> None:
        """Continue on `connection`. First send the events after number `after` or, without it, those not yet sent."""
        if self.connection:
            self.connection.end()
        self.connection = connection
        missed = self._last_number - (self._last_written if after is None else after)
        self._last_written, was_complete = self._last_number, self.is_complete
        await connection.write(b"".join(list(self._kept)[-missed:]) if missed > 0 else b"")
        if was_complete:
            connection.end()
