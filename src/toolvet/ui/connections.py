"""The inspector's sessions with servers. Each stays open between page loads, so that its server keeps its state."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack
from typing import NamedTuple

from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.core.text import clip
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Event
from toolvet.servers.client import ClientSession
from toolvet.servers.inventory import Inventory
from toolvet.servers.opening import Purpose, RunMode, open_server
from toolvet.servers.opening.listing import connect_and_list

_MAX_MESSAGES = 40


class InspectorSession(NamedTuple):
    """An open session with a server, and what the inspector shows about it."""

    session: ClientSession
    inventory: Inventory
    list_errors: list[str]
    sandboxed: bool
    messages: deque[tuple[str, str]]
    """The sender and text of the latest messages, with secrets masked."""
    exit_stack: AsyncExitStack


class InspectorSessions:
    """The page's open sessions, at most one for each server."""

    def __init__(self) -> None:
        self._by_server: dict[str, InspectorSession] = {}
        self._lock = asyncio.Lock()

    def get(self, name: str) -> InspectorSession | None:
        connection = self._by_server.get(name)
        return connection if connection and not connection.session.closed else None

    async def open(self, config: Config, name: str) -> None:
        """Connect to a configured server. The browser supplies only the server's name, so it cannot run a command."""
        trace, messages = open_trace(config, "ui", None), deque[tuple[str, str]](maxlen=_MAX_MESSAGES)

        def record_message(event: Event) -> None:
            if isinstance(event, MessageSent):
                messages.append(
                    (event.sender, clip(trace.masker.text(event.message.raw.decode(errors="replace")), 20_000))
                )

        trace.listeners.append(record_message)
        async with self._lock, AsyncExitStack() as stack:
            await self.close(name)
            server = await stack.enter_async_context(open_server(config, name, Purpose.INSPECT))
            running = await stack.enter_async_context(server.start())
            session, inventory, failures, _ = await stack.enter_async_context(connect_and_list(running, trace))
            self._by_server[name] = InspectorSession(
                session,
                inventory,
                [*map(str, failures.values())],
                server.mode is RunMode.OBSERVED,
                messages,
                stack.pop_all(),
            )

    async def close(self, name: str | None = None) -> None:
        """Close the session with one server, or every session if no name is given."""
        for server in [key for key in self._by_server if name in (None, key)]:
            await self._by_server.pop(server).exit_stack.aclose()
