"""Serve Streamable HTTP of the revisions 2025-03-26 to 2025-11-25.

A session has an id, one event stream for each request, and a standalone stream for all other messages.
"""

from collections import deque
from collections.abc import Mapping
from itertools import count

from aiohttp import web

from toolvet.core.wire import Message, MessageKind, Outcome, Replied
from toolvet.core.wire.headers import SESSION, VERSION
from toolvet.proxy.serve.connection import HttpConnection
from toolvet.proxy.serve.replies import DEFAULT_DELIVERY, reply_for
from toolvet.proxy.serve.resumable import ResumableStream
from toolvet.proxy.serve.service import Caller, RequestRefused
from toolvet.proxy.serve.sessions import HttpSession, SessionTable

MAX_KEPT_REPLIES = 16
"""How many replies a session keeps for a client that disconnected and may resume their streams."""
_FIRST_PRIMING_REVISION = "2025-11-25"


class LegacySession(HttpSession):
    """A client's session from `initialize` on, with the event streams that the client may resume."""

    def __init__(self, sessions: SessionTable, server: str, caller: Caller) -> None:
        super().__init__(sessions, server, caller)
        self._stream_names = map(str, count())
        self._streams: dict[str, ResumableStream] = {}
        self._standalone = self._new_stream()
        self._awaiting_resume: deque[str] = deque()

    def _new_stream(self) -> ResumableStream:
        name = next(self._stream_names)
        self._streams[name] = ResumableStream(name)
        return self._streams[name]

    async def post(
        self, connection: HttpConnection, message: Message, headers: Mapping[str, str]
    ) -> web.StreamResponse:
        connection.headers[SESSION] = str(self.key)
        with self.track_connection(connection):
            if self._server_requests.take_reply(message):
                connection.respond(202)
            else:
                self._check_call_limit(message)
                self._spawn(self._handle_message(connection, message, headers))
            return await connection.response

    async def _handle_message(self, connection: HttpConnection, message: Message, headers: Mapping[str, str]) -> None:
        if message.kind is MessageKind.NOTIFICATION or message.kind is MessageKind.RESPONSE:
            connection.accepts_events = False
        stream = self._stream_for(connection, headers) if connection.accepts_events else None
        related = (lambda sent: self._server_requests.send(sent, stream.write)) if stream else None
        on_interruption = stream.interrupt if stream else None
        outcome = await self._session.handle(message, related, headers, on_interruption, connection.claims)
        if (outcome.delivery or DEFAULT_DELIVERY).status == 404 or _is_failed_handshake(message, outcome):
            del connection.headers[SESSION]
            self._sessions.end(self)
        if stream is None:
            await connection.deliver(message, outcome)
        else:
            await self._complete_stream(stream, message, outcome)

    def _stream_for(self, connection: HttpConnection, headers: Mapping[str, str]) -> ResumableStream:
        stream = self._new_stream()
        stream.connection = connection
        # Clients of earlier revisions treat an event without data as a malformed message.
        if headers.get(VERSION, "") >= _FIRST_PRIMING_REVISION:
            connection.preamble = stream.priming_event()
        return stream

    async def _complete_stream(self, stream: ResumableStream, message: Message, outcome: Outcome) -> None:
        stream.is_complete = True
        if stream.connection and stream.is_connected:
            del self._streams[stream.name]
            await stream.connection.deliver(message, outcome, stream.store_event)
        elif stream.connection and stream.connection.is_streaming and (reply := reply_for(message, outcome)):
            stream.store_event(reply)
            self._awaiting_resume.append(stream.name)
            if len(self._awaiting_resume) > MAX_KEPT_REPLIES:
                del self._streams[self._awaiting_resume.popleft()]
        else:
            del self._streams[stream.name]

    async def get(self, connection: HttpConnection, last_event_id: str | None) -> web.StreamResponse:
        name, _, number = (last_event_id or self._standalone.name).partition("-")
        if name not in self._streams or (last_event_id and not (number.isdecimal() and len(number) < 16)):
            raise RequestRefused(400, "the stream that Last-Event-ID names is no longer kept")
        connection.headers[SESSION] = str(self.key)
        with self.track_connection(connection):
            await self._streams[name].resume(connection, int(number) if last_event_id else None)
            return await connection.response

    async def _write_unrelated(self, message: Message) -> Outcome:
        """Send a message that the server tied to no request, on the standalone stream or that of an open call.

        A stdio server does not say which call a log message or a request of its own belongs to, but these must arrive
        before that call's reply. So they go on the stream of the latest open call.
        """
        during_call = message.kind is MessageKind.REQUEST or message.method == "notifications/message"
        if during_call or not self._standalone.is_connected:
            for stream in reversed(self._streams.values()):
                if stream.is_connected and not stream.is_complete:
                    return await stream.write(message)
        return await self._standalone.write(message)


def _is_failed_handshake(message: Message, outcome: Outcome) -> bool:
    return message.method == "initialize" and not (isinstance(outcome, Replied) and outcome.message.error is None)
