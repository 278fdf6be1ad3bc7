"""Match a server's own requests (sampling, elicitation, roots) with the client's replies.

The ids of these requests are independent of the ids of the client's requests.
"""

import asyncio

from toolvet.core.wire import Cause, Delivered, Id, Incoming, Message, MessageKind, NotSent, Outcome, Replied, Unknown

CLIENT_GONE = NotSent(Cause.CLOSED, "the client has disconnected")


class ServerRequests:
    """The requests that a server has sent to one client and that await a reply."""

    def __init__(self) -> None:
        self._pending: dict[Id | None, asyncio.Future[Outcome]] = {}
        self._closed = False

    async def send(self, message: Message, write: Incoming) -> Outcome:
        """Write any message to the client, and wait for the answer if it is a request."""
        if message.kind is MessageKind.REQUEST:
            return await self._send_request(message, write)
        if message.method == "notifications/cancelled" and isinstance(
            request_id := message.params.get("requestId"), Id
        ):
            self._resolve_request(request_id, Unknown(Cause.CANCELLED, "the server cancelled its request"))
        return await write(message)

    async def _send_request(self, request: Message, write: Incoming) -> Outcome:
        if self._closed:
            return CLIENT_GONE
        self._resolve_request(request.id, Unknown(Cause.CANCELLED, "the server used the same id again"))
        reply = self._pending[request.id] = asyncio.get_running_loop().create_future()
        try:
            written = await write(request)
            return await reply if isinstance(written, Delivered) else written
        finally:
            if self._pending.get(request.id) is reply:
                del self._pending[request.id]

    def take_reply(self, message: Message) -> bool:
        """Return True if this client message replied to a waiting request, and so needs no other handling."""
        if message.kind is MessageKind.BATCH and all(self._is_pending_reply(each) for each in message.elements()):
            return all([self.take_reply(each) for each in message.elements()])  # noqa: C419 (no short circuit)
        return message.kind is MessageKind.RESPONSE and self._resolve_request(message.id, Replied(message))

    def _is_pending_reply(self, message: Message) -> bool:
        return message.kind is MessageKind.RESPONSE and message.id in self._pending

    def _resolve_request(self, request_id: Id | None, outcome: Outcome) -> bool:
        reply = self._pending.pop(request_id, None)
        if reply is None or reply.done():
            return False
        reply.set_result(outcome)
        return True

    def close(self) -> None:
        self._closed = True
        for request_id in list(self._pending):
            self._resolve_request(request_id, Unknown(Cause.CLOSED, "the client disconnected without answering"))
