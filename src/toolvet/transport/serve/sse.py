"""Serve HTTP+SSE (revision 2024-11-05). One GET carries all of the server's messages, and gives the URL for POSTs."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from toolvet.transport.serve.connection import Connection, as_event
from toolvet.transport.serve.questions import CLIENT_GONE
from toolvet.transport.serve.replies import USUAL, reply_for
from toolvet.transport.serve.resumable import NOT_A_MESSAGE
from toolvet.transport.serve.sessions import HttpSession
from toolvet.wire import Delivered, Kind, Message, Outcome
from toolvet.wire.framing import ServerSentEvent

_STATUS_WAIT_S = 0.05
"""How long a POST waits for its outcome's HTTP status before it gets a 202. A later failure is sent as an error."""


class SseSession(HttpSession):
    _events: Connection

    async def get(self, connection: Connection, post_path: str) -> web.StreamResponse:
        self._events = connection
        try:
            with self.holding(connection):
                await connection.write(ServerSentEvent(f"{post_path}?session={self.key}".encode(), "endpoint").encode())
                return await connection.response
        finally:
            self._table.end(self)

    async def post(self, connection: Connection, message: Message, headers: Mapping[str, str]) -> web.StreamResponse:
        if not self._questions.take_answer(message):
            self._admit(message)
            self._spawn(self._exchange(connection, message, headers))
            await asyncio.wait([connection.response], timeout=_STATUS_WAIT_S)
        connection.respond(202)
        return await connection.response

    async def _exchange(self, post: Connection, message: Message, headers: Mapping[str, str]) -> None:
        outcome = await self._session.handle(message, None, headers)
        delivery = outcome.delivery or USUAL
        if delivery.status and post.is_open:
            post.respond_plainly(message, outcome)
        else:
            post.respond(202)
            if delivery.disconnect:
                self._events.abort()
            elif (reply := reply_for(message, outcome)) is not None:
                await self._events.write(as_event(reply), delivery.drip_s)
        if delivery.status == 404:
            self._events.end()

    async def _write_unrelated(self, message: Message) -> Outcome:
        if message.kind is Kind.INVALID:
            return NOT_A_MESSAGE
        return Delivered() if await self._events.write(as_event(message)) else CLIENT_GONE
