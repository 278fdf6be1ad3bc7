"""Share one server among all the sessions that an agent opens in a trial.

An agent may connect anew for each turn, or for each call. A server that keeps its state in memory must outlast those
sessions, or neither the next turn nor a final-state check would see what was done.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from msgspec import structs

from toolvet.core.timeouts import wait_for
from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Endpoint,
    Incoming,
    Message,
    MessageKind,
    NotSent,
    Outcome,
    Replied,
    Unknown,
)
from toolvet.servers.transport.stdio import StdioEndpoint

_FIRST_UNIQUE_ID = 1_000_000_000


class SharedServer:
    """A server that is started once, and again only after it has closed or crashed."""

    def __init__(self, make_endpoint: Callable[[], Endpoint]) -> None:
        self._make_endpoint = make_endpoint
        self.endpoint = make_endpoint()
        self._opened = False
        self._open_lock = asyncio.Lock()
        self._initialize_lock = asyncio.Lock()
        self._ids = count(_FIRST_UNIQUE_ID)
        self._initialized = False
        self._answered = False
        self._last_failure: NotSent | Unknown | None = None
        self._first_session: Incoming | None = None
        self.initialize_reply: Message | None = None
        """The server's reply to `initialize`. Later sessions get this reply, and the server is not asked again."""
        self.crashed = False
        """Set for an injected crash. The next session then gets a new process."""
        self.listeners: list[Incoming] = []

    @property
    def failure(self) -> NotSent | Unknown | None:
        """Why the server never replied. It is None if the server replied at least once, or was never asked."""
        return None if self._answered else self._last_failure

    def new_session(self) -> Endpoint:
        return _SessionEndpoint(self)

    async def start(self, timeout_s: float) -> None:
        """Start the server, and wait until it is ready. If it fails, the agent will find it down."""
        self._opened = True
        await self.endpoint.open(self._on_server_message)
        if isinstance(self.endpoint, StdioEndpoint):
            with suppress(TimeoutError):
                await wait_for(self.endpoint.wait_until_reading(), timeout_s)

    async def open(self, incoming: Incoming) -> Endpoint:
        async with self._open_lock:
            if self._opened and (self.endpoint.closed or self.crashed):
                await self.endpoint.close()
                self.crashed, self._first_session = False, None
                self.endpoint, self._opened, self._initialized, self.initialize_reply = (
                    self._make_endpoint(),
                    False,
                    False,
                    None,
                )
            self.listeners.append(incoming)
            self._first_session = self._first_session or incoming
            if not self._opened:
                self._opened = True
                await self.endpoint.open(self._on_server_message)
        return self.endpoint

    async def close(self) -> None:
        if self._opened:
            await self.endpoint.close()

    async def send(self, message: Message, context: Context, sender: Incoming) -> Outcome:
        if message.method == "initialize":
            return await self._initialize(message, context, sender)
        if message.method == "notifications/initialized":
            if self._initialized:
                return Delivered()
            self._initialized = True
        return await self._exchange(message, context, sender)

    async def _initialize(self, request: Message, context: Context, sender: Incoming) -> Outcome:
        async with self._initialize_lock:
            if self.initialize_reply:
                return Replied(request.reply(self.initialize_reply.result))
            outcome = await self._exchange(request, context, sender)
            if isinstance(outcome, Replied) and outcome.message.result:
                self.initialize_reply = outcome.message
            return outcome

    async def _exchange(self, message: Message, context: Context, sender: Incoming) -> Outcome:
        if sender is self._first_session or message.kind is not MessageKind.REQUEST:
            outcome = await self.endpoint.send(message, context)
        else:
            outcome = await self._send_with_unique_id(message, context)
        if isinstance(outcome, Replied):
            self._answered = True
        elif not isinstance(outcome, Delivered) and outcome.cause is not Cause.CANCELLED:
            self._last_failure = outcome
        return outcome

    async def _send_with_unique_id(self, request: Message, context: Context) -> Outcome:
        """Send a request under a unique id, because every session counts its ids from 1.

        The caller's cancellation is not passed on, because it names the original id.
        """
        renumbered = Message.of(request.body | {"id": next(self._ids)})
        outcome = await self.endpoint.send(renumbered, structs.replace(context, cancellation=None))
        if isinstance(outcome, Replied) and outcome.message.kind is MessageKind.RESPONSE:
            return Replied(Message.of(outcome.message.body | {"id": request.id}), outcome.delivery)
        return outcome

    async def _on_server_message(self, message: Message) -> Outcome:
        return await self.listeners[-1](message) if self.listeners else NotSent(Cause.CLOSED, "no session is open")


class _SessionEndpoint:
    """One session's endpoint on a shared server. Closing it leaves the server running."""

    _incoming: Incoming

    def __init__(self, server: SharedServer) -> None:
        self._server = server
        self._endpoint: Endpoint | None = None
        self._ended = False

    @property
    def transport(self) -> str:
        return self._server.endpoint.transport

    @property
    def closed(self) -> bool:
        return self._ended or (self._endpoint is not None and self._endpoint.closed)

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming
        self._endpoint = await self._server.open(incoming)

    async def send(self, message: Message, context: Context) -> Outcome:
        if self._ended or self._endpoint is not self._server.endpoint:
            return NotSent(Cause.CLOSED, "the session is over")
        return await self._server.send(message, context, self._incoming)

    async def close(self) -> None:
        if self._endpoint is not None and not self._ended:
            self._server.listeners.remove(self._incoming)
        self._ended = True
