"""Serve Streamable HTTP from revision 2026-07-28 on. Each POST is independent, and closing it cancels the request.

The protocol has no sessions. Internally, the requests of one caller share a session, so that they share one server
process.
"""

from collections.abc import Mapping
from functools import partial

from aiohttp import web

from toolvet.core.wire import Cause, Delivered, Delivery, Message, MessageKind, NotSent, Outcome, Replied, revisions
from toolvet.proxy.serve.connection import HttpConnection, as_event
from toolvet.proxy.serve.server_requests import CLIENT_GONE
from toolvet.proxy.serve.sessions import HttpSession

_STATUS_OF_ERROR = {revisions.METHOD_NOT_FOUND: 404} | dict.fromkeys(revisions.MODERN_ERRORS, 400)
_NO_STREAM = NotSent(Cause.PROTOCOL, "modern HTTP carries only notifications about an open request")


class ModernSession(HttpSession):
    """Serves requests that belong to no session, each on its own connection."""

    shared = True

    async def post(
        self, connection: HttpConnection, message: Message, headers: Mapping[str, str]
    ) -> web.StreamResponse:
        self._check_call_limit(message)
        with self.track_connection(connection, message):
            related = partial(_send_notification, connection)
            outcome = await self._session.handle(message, related, headers, None, connection.claims)
            await connection.deliver(message, _with_status(outcome))
            return await connection.response

    async def _on_server_message(self, message: Message) -> Outcome:
        """Forward a log message if exactly one call is open. A stdio server does not say which call it is for."""
        calls = [each for each in self.connections.items() if each[1] and each[1].method != "subscriptions/listen"]
        if message.method == "notifications/message" and len(calls) == 1:
            connection, request = calls[0]
            if request and revisions.META_LOG_LEVEL in request.meta:
                return await _send_notification(connection, message)
        return _NO_STREAM


async def _send_notification(connection: HttpConnection, message: Message) -> Outcome:
    if message.kind is not MessageKind.NOTIFICATION or not connection.accepts_events:
        return _NO_STREAM
    return Delivered() if await connection.write(as_event(message)) else CLIENT_GONE


def _with_status(outcome: Outcome) -> Outcome:
    """Add the HTTP status that the specification gives some errors, which a stdio server cannot supply."""
    if isinstance(outcome, Replied) and outcome.delivery is None and (error := outcome.message.error):
        code = error.get("code")
        if isinstance(code, int) and code in _STATUS_OF_ERROR:
            return Replied(outcome.message, Delivery(status=_STATUS_OF_ERROR[code]))
    return outcome
