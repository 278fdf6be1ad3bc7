"""Match replies to requests where all of them share one stream, as on stdio and HTTP+SSE."""

import asyncio
from abc import abstractmethod
from typing import NamedTuple

from toolvet.transport.base import BaseEndpoint, awaited_request, cancellation_of
from toolvet.wire import Cause, Context, Delivered, Id, Incoming, Kind, Message, NotSent, Outcome, Replied, Unknown
from toolvet.wire.message import TOO_DEEP
from toolvet.wire.revisions import META_SUBSCRIPTION


class _Waiting(NamedTuple):
    message: Message
    context: Context
    outcome: "asyncio.Future[Outcome]"


class DuplexEndpoint(BaseEndpoint):
    """The base class of endpoints that receive all replies on one stream, and match them to requests by id."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: dict[Id | None, _Waiting] = {}

    async def send(self, message: Message, context: Context) -> Outcome:
        if self._failure:
            return NotSent(*self._failure)
        request = awaited_request(message)
        if request is None:
            return await self._transmit(message)
        if request.id in self._waiting:
            return NotSent(Cause.PROTOCOL, f"a request with the id {request.id!r} is still open")
        reply = asyncio.get_running_loop().create_future()
        self._waiting[request.id] = _Waiting(message, context, reply)
        try:
            outcome = await self._transmit(message)
            return await reply if isinstance(outcome, Delivered) or reply.done() else outcome
        except asyncio.CancelledError:
            if not self._failure and (cancellation := cancellation_of(request, context)):
                self._transmit_soon(cancellation)
            raise
        finally:
            del self._waiting[request.id]

    @abstractmethod
    def _transmit_soon(self, message: Message) -> None:
        """Send a message without awaiting, as a task that is being cancelled has to."""

    def _settle(self, reply: Message, reply_id: Id | None) -> bool:
        waiting = self._waiting.get(reply_id)
        if waiting is None or waiting.outcome.done():
            return False
        waiting.outcome.set_result(Replied(reply))
        return True

    async def _receive(self, message: Message) -> None:
        if message.kind is Kind.BATCH:
            await self._receive_batch(message)
        elif message.kind is Kind.RESPONSE and self._settle(message, message.id):
            # Yield, so that the caller forwards this reply before any later message is handled.
            await asyncio.sleep(0)
        else:
            if message.flaw == TOO_DEEP:
                self._end_waiting(Unknown(Cause.LIMIT, f"the server sent a message {TOO_DEEP}"))
            await self._take(message, self._related_to(message))

    async def _receive_batch(self, batch: Message) -> None:
        for element in batch.elements():
            waiting = self._waiting.get(element.id) if element.kind is Kind.RESPONSE else None
            if waiting and waiting.message.kind is Kind.BATCH and self._settle(batch, element.id):
                return
        for element in batch.elements():
            await self._receive(element)

    def _related_to(self, message: Message) -> Incoming | None:
        """Return the handler of the open request that `message` most likely belongs to, if there is one."""
        if (subscription := message.meta.get(META_SUBSCRIPTION)) is not None:
            candidates = [each for each in self._waiting.values() if each.message.id == subscription]
        elif (token := message.params.get("progressToken")) is not None:
            candidates = [each for each in self._waiting.values() if each.message.meta.get("progressToken") == token]
        elif message.kind is Kind.REQUEST or message.method == "notifications/message":
            candidates = [each for each in self._waiting.values() if each.message.method != "subscriptions/listen"]
        else:
            return None
        return next((each.context.related for each in reversed(candidates) if not each.outcome.done()), None)

    def _fail(self, cause: Cause, detail: str) -> None:
        self._failure = self._failure or (cause, detail)
        self._end_waiting(Unknown(*self._failure))

    def _end_waiting(self, outcome: Unknown) -> None:
        for waiting in self._waiting.values():
            if not waiting.outcome.done():
                waiting.outcome.set_result(outcome)
