"""Match replies to requests where all of them share one stream, as on stdio and HTTP+SSE."""

import asyncio
from abc import abstractmethod
from typing import NamedTuple

from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Id,
    Incoming,
    Message,
    MessageKind,
    NotSent,
    Outcome,
    Replied,
    Unknown,
)
from toolvet.core.wire.message import TOO_DEEP
from toolvet.core.wire.revisions import META_SUBSCRIPTION
from toolvet.servers.transport.base import BaseEndpoint, awaited_request, cancellation_of

_LAST_REPLY_WAIT_S = 0.1
_SUBSCRIPTION_ENDED = Unknown(Cause.CANCELLED, "the server ended the subscription")


class _PendingRequest(NamedTuple):
    message: Message
    context: Context
    outcome: "asyncio.Future[Outcome]"


class DuplexEndpoint(BaseEndpoint):
    """The base class of endpoints that receive all replies on one stream, and match them to requests by id."""

    def __init__(self) -> None:
        super().__init__()
        self._pending: dict[Id | None, _PendingRequest] = {}

    async def send(self, message: Message, context: Context) -> Outcome:
        if self._failure:
            return NotSent(*self._failure)
        request = awaited_request(message)
        if request is None:
            return await self._transmit(message)
        if request.id in self._pending:
            return NotSent(Cause.PROTOCOL, f"a request with the id {request.id!r} is still open")
        reply = asyncio.get_running_loop().create_future()
        self._pending[request.id] = _PendingRequest(message, context, reply)
        try:
            outcome = await self._transmit(message)
            return await reply if isinstance(outcome, Delivered) or reply.done() else outcome
        except asyncio.CancelledError:
            if not self._failure and (cancellation := cancellation_of(request, context)):
                self._transmit_soon(cancellation)
            raise
        finally:
            del self._pending[request.id]

    @abstractmethod
    def _transmit_soon(self, message: Message) -> None:
        """Send a message without awaiting, as a task that is being cancelled has to."""

    def _resolve_request(self, reply: Message, reply_id: Id | None) -> bool:
        pending = self._pending.get(reply_id)
        if pending is None or pending.outcome.done():
            return False
        pending.outcome.set_result(Replied(reply))
        return True

    async def _receive(self, message: Message) -> None:
        if message.kind is MessageKind.BATCH:
            await self._receive_batch(message)
        elif message.kind is MessageKind.RESPONSE and self._resolve_request(message, message.id):
            # Yield, so that the caller forwards this reply before any later message is handled.
            await asyncio.sleep(0)
        elif subscription := self._find_ended_subscription(message):
            await self._end_subscription(message, subscription)
        else:
            if message.flaw == TOO_DEEP:
                self._fail_pending(Unknown(Cause.LIMIT, f"the server sent a message {TOO_DEEP}"))
            await self._dispatch(message, self._find_related_handler(message))

    async def _end_subscription(self, cancellation: Message, subscription: _PendingRequest) -> None:
        """Pass on the server's end of a subscription. Its request then ends too, unless a reply follows at once."""
        await self._dispatch(cancellation, subscription.context.related)
        asyncio.get_running_loop().call_later(_LAST_REPLY_WAIT_S, _settle, subscription, _SUBSCRIPTION_ENDED)

    def _find_ended_subscription(self, message: Message) -> _PendingRequest | None:
        request_id = message.params.get("requestId") if message.method == "notifications/cancelled" else None
        pending = self._pending.get(request_id) if isinstance(request_id, Id) else None
        return pending if pending and pending.message.method == "subscriptions/listen" else None

    async def _receive_batch(self, batch: Message) -> None:
        for element in batch.elements():
            pending = self._pending.get(element.id) if element.kind is MessageKind.RESPONSE else None
            if pending and pending.message.kind is MessageKind.BATCH and self._resolve_request(batch, element.id):
                return
        for element in batch.elements():
            await self._receive(element)

    def _find_related_handler(self, message: Message) -> Incoming | None:
        """Return the handler of the open request that `message` most likely belongs to, if there is one."""
        if (subscription := message.meta.get(META_SUBSCRIPTION)) is not None:
            candidates = [each for each in self._pending.values() if each.message.id == subscription]
        elif (token := message.params.get("progressToken")) is not None:
            candidates = [each for each in self._pending.values() if each.message.meta.get("progressToken") == token]
        elif message.kind is MessageKind.REQUEST or message.method == "notifications/message":
            candidates = [each for each in self._pending.values() if each.message.method != "subscriptions/listen"]
        else:
            return None
        return next((each.context.related for each in reversed(candidates) if not each.outcome.done()), None)

    def _fail(self, cause: Cause, detail: str) -> None:
        self._failure = self._failure or (cause, detail)
        self._fail_pending(Unknown(*self._failure))

    def _fail_pending(self, outcome: Unknown) -> None:
        for pending in self._pending.values():
            _settle(pending, outcome)


def _settle(pending: _PendingRequest, outcome: Outcome) -> None:
    if not pending.outcome.done():
        pending.outcome.set_result(outcome)
