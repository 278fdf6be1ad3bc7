"""Serve Streamable HTTP of the revisions 2025-03-26 to 2025-11-25.

A session has an id, one event stream for each request, and a standalone stream for all other messages.
"""

from collections import deque
from collections.abc import Mapping
from itertools import count

from aiohttp import web

from toolvet.transport.serve.connection import Connection
from toolvet.transport.serve.replies import USUAL, reply_for
from toolvet.transport.serve.resumable import Stream
from toolvet.transport.serve.service import Caller, Refused
from toolvet.transport.serve.sessions import HttpSession, Sessions
from toolvet.wire import Kind, Message, Outcome, Replied

SESSION_HEADER = "Mcp-Session-Id"
KEPT_REPLIES = 16
"""How many replies a session keeps for a client that disconnected and may resume their streams."""
_PRIMED_SINCE = "2025-11-25"


class LegacySession(HttpSession):
    def __init__(self, table: Sessions, server: str, caller: Caller) -> None:
        super().__init__(table, server, caller)
        self._names = map(str, count())
        self._streams: dict[str, Stream] = {}
        self._standalone = self._new_stream()
        self._unclaimed: deque[str] = deque()

    def _new_stream(self) -> Stream:
        name = next(self._names)
        self._streams[name] = Stream(name)
        return self._streams[name]

    async def post(self, connection: Connection, message: Message, headers: Mapping[str, str]) -> web.StreamResponse:
        connection.headers[SESSION_HEADER] = str(self.key)
        with self.holding(connection):
            if self._questions.take_answer(message):
                connection.respond(202)
            else:
                self._admit(message)
                self._spawn(self._exchange(connection, message, headers))
            return await connection.response

    async def _exchange(self, connection: Connection, message: Message, headers: Mapping[str, str]) -> None:
        if message.kind is Kind.NOTIFICATION or message.kind is Kind.RESPONSE:
            connection.takes_events = False
        stream = self._stream_for(connection, headers) if connection.takes_events else None
        related = (lambda said: self._questions.send(said, stream.write)) if stream else None
        outcome = await self._session.handle(message, related, headers, stream.interrupt if stream else None)
        if (outcome.delivery or USUAL).status == 404 or _is_failed_handshake(message, outcome):
            del connection.headers[SESSION_HEADER]
            self._table.end(self)
        if stream is None:
            await connection.deliver(message, outcome)
        else:
            await self._complete(stream, message, outcome)

    def _stream_for(self, connection: Connection, headers: Mapping[str, str]) -> Stream:
        stream = self._new_stream()
        stream.connection = connection
        # Clients of earlier revisions treat an event without data as a malformed message.
        if headers.get("mcp-protocol-version", "") >= _PRIMED_SINCE:
            connection.preamble = stream.priming_event()
        return stream

    async def _complete(self, stream: Stream, message: Message, outcome: Outcome) -> None:
        stream.is_complete = True
        if stream.connection and stream.is_connected:
            del self._streams[stream.name]
            await stream.connection.deliver(message, outcome, stream.keep)
        elif stream.connection and stream.connection.has_begun and (reply := reply_for(message, outcome)):
            stream.keep(reply)
            self._unclaimed.append(stream.name)
            if len(self._unclaimed) > KEPT_REPLIES:
                del self._streams[self._unclaimed.popleft()]
        else:
            del self._streams[stream.name]

    async def get(self, connection: Connection, last_event_id: str | None) -> web.StreamResponse:
        name, _, number = (last_event_id or self._standalone.name).partition("-")
        if name not in self._streams or (last_event_id and not (number.isdecimal() and len(number) < 16)):
            raise Refused(400, "the stream that Last-Event-ID names is no longer kept")
        connection.headers[SESSION_HEADER] = str(self.key)
        with self.holding(connection):
            await self._streams[name].resume(connection, int(number) if last_event_id else None)
            return await connection.response

    async def _write_unrelated(self, message: Message) -> Outcome:
        """Send a message that the server tied to no request, on the standalone stream or that of an open call.

        A stdio server does not say which call a log message or a request of its own belongs to, but these must arrive
        before that call's reply. So they go on the stream of the latest open call.
        """
        during_call = message.kind is Kind.REQUEST or message.method == "notifications/message"
        if during_call or not self._standalone.is_connected:
            for stream in reversed(self._streams.values()):
                if stream.is_connected and not stream.is_complete:
                    return await stream.write(message)
        return await self._standalone.write(message)


def _is_failed_handshake(message: Message, outcome: Outcome) -> bool:
    return message.method == "initialize" and not (isinstance(outcome, Replied) and outcome.message.error is None)
