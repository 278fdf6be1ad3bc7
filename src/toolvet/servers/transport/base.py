"""The base class of endpoints, which handles the requests and notifications that a server sends."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from toolvet.core.wire import Cause, Context, Delivered, Incoming, Message, MessageKind, Outcome, Replied


async def _ignore(_: Message) -> Outcome:
    return Delivered()


class BaseEndpoint(ABC):
    """Dispatches a server's requests and notifications, and owns the endpoint's background tasks."""

    def __init__(self) -> None:
        self._incoming: Incoming = _ignore
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: tuple[Cause, str] | None = None

    @property
    def closed(self) -> bool:
        return self._failure is not None

    @abstractmethod
    async def _transmit(self, message: Message) -> Outcome:
        """Send a message without waiting for a reply."""

    async def _dispatch(self, message: Message, related: Incoming | None) -> None:
        """Pass a message from the server to its handler.

        A notification is awaited, which keeps notifications in order and gives back-pressure. A request is answered in
        a task of its own, so that reading continues.
        """
        incoming = related or self._incoming
        if any(element.kind is MessageKind.REQUEST for element in message.elements()):
            self._spawn(self._answer_request(message, incoming))
        else:
            await incoming(message)

    async def _answer_request(self, request: Message, incoming: Incoming) -> None:
        outcome = await incoming(request)
        if isinstance(outcome, Replied):
            await self._transmit(outcome.message)

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _cancel_tasks(self) -> None:
        others = self._tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


def awaited_request(message: Message) -> Message | None:
    """Return the request whose reply ends the exchange: the message itself, or the first request of a batch."""
    if message.kind is MessageKind.REQUEST:
        return message
    return next((element for element in message.elements() if element.kind is MessageKind.REQUEST), None)


def cancellation_of(request: Message, context: Context) -> Message | None:
    """Return the notification that cancels `request`, or None if the request must not be cancelled."""
    # `initialize` must not be cancelled. During discovery, we do not know if the server understands a cancellation.
    if request.method in ("initialize", "server/discover"):
        return None
    return context.cancellation or Message.notification("notifications/cancelled", {"requestId": request.id})
