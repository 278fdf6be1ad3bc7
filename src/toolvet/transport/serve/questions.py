"""Match a server's own requests (sampling, elicitation, roots) with the client's replies.

The ids of these requests are independent of the ids of the client's requests.
"""

import asyncio

from toolvet.wire import Cause, Delivered, Id, Incoming, Kind, Message, NotSent, Outcome, Replied, Unknown

CLIENT_GONE = NotSent(Cause.CLOSED, "the client has disconnected")


class Questions:
    """The requests that a server has sent to one client and that await a reply."""

    def __init__(self) -> None:
        self._waiting: dict[Id | None, asyncio.Future[Outcome]] = {}
        self._closed = False

    async def send(self, message: Message, write: Incoming) -> Outcome:
        """Write any message to the client, and wait for the answer if it is a request."""
        if message.kind is Kind.REQUEST:
            return await self._ask(message, write)
        if message.method == "notifications/cancelled" and isinstance(asked := message.params.get("requestId"), Id):
            self._settle(asked, Unknown(Cause.CANCELLED, "the server cancelled its request"))
        return await write(message)

    async def _ask(self, request: Message, write: Incoming) -> Outcome:
        if self._closed:
            return CLIENT_GONE
        self._settle(request.id, Unknown(Cause.CANCELLED, "the server used the same id again"))
        answer = self._waiting[request.id] = asyncio.get_running_loop().create_future()
        try:
            written = await write(request)
            return await answer if isinstance(written, Delivered) else written
        finally:
            if self._waiting.get(request.id) is answer:
                del self._waiting[request.id]

    def take_answer(self, message: Message) -> bool:
        """Return True if this client message replied to a waiting request, and so needs no other handling."""
        if message.kind is Kind.BATCH and all(self._is_answer(each) for each in message.elements()):
            return all([self.take_answer(each) for each in message.elements()])  # noqa: C419 (no short circuit)
        return message.kind is Kind.RESPONSE and self._settle(message.id, Replied(message))

    def _is_answer(self, message: Message) -> bool:
        return message.kind is Kind.RESPONSE and message.id in self._waiting

    def _settle(self, request_id: Id | None, outcome: Outcome) -> bool:
        answer = self._waiting.pop(request_id, None)
        if answer is None or answer.done():
            return False
        answer.set_result(outcome)
        return True

    def close(self) -> None:
        self._closed = True
        for request_id in list(self._waiting):
            self._settle(request_id, Unknown(Cause.CLOSED, "the client disconnected without answering"))
