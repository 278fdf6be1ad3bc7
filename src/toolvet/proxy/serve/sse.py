"""Serve HTTP+SSE (revision 2024-11-05). One GET carries all of the server's messages, and gives the URL for POSTs."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from toolvet.core.wire import Delivered, Message, MessageKind, Outcome
from toolvet.core.wire.framing import ServerSentEvent
from toolvet.proxy.serve.connection import HttpConnection, as_event
from toolvet.proxy.serve.replies import DEFAULT_DELIVERY, reply_for
from toolvet.proxy.serve.resumable import NOT_STREAMABLE
from toolvet.proxy.serve.server_requests import CLIENT_GONE
from toolvet.proxy.serve.sessions import HttpSession

_STATUS_WAIT_S = 0.05
"""How long a POST waits for its outcome's HTTP status before it gets a 202. A later failure is sent as an error."""


class SseSession(HttpSession):
    _events: HttpConnection

    async def get(self, connection: HttpConnection, post_path: str) -> web.StreamResponse:
        self._events = connection
        try:
            with self.track_connection(connection):
                await connection.write(ServerSentEvent(f"{post_path}?session={self.key}".encode(), "endpoint").encode())
                return await connection.response
        finally:
            self._sessions.end(self)

    async def post(
        self, connection: HttpConnection, message: Message, headers: Mapping[str, str]
    ) -> web.StreamResponse:
        if not self._server_requests.take_reply(message):
            self._check_call_limit(message)
            self._spawn(self._handle_message(connection, message, headers))
            await asyncio.wait([connection.response], timeout=_STATUS_WAIT_S)
        connection.respond(202)
        return await connection.response

    async def _handle_message(self, post: HttpConnection, message: Message, headers: Mapping[str, str]) -> None:
        outcome = await self._session.handle(message, None, headers, None, post.claims)
        delivery = outcome.delivery or DEFAULT_DELIVERY
        if delivery.status and post.is_open:
            post.respond_without_stream(message, outcome)
        else:
            post.respond(202)
            if delivery.disconnect:
                self._events.abort()
            elif (reply := reply_for(message, outcome)) is not None:
                await self._events.write(as_event(reply), delivery.drip_s)
        if delivery.status == 404:
            self._events.end()

    async def _write_unrelated(self, message: Message) -> Outcome:
        if message.kind is MessageKind.INVALID:
            return NOT_STREAMABLE
        return Delivered() if await self._events.write(as_event(message)) else CLIENT_GONE
