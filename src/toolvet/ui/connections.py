"""The inspector's sessions with servers. Each stays open between page loads, so that its server keeps its state."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack
from typing import NamedTuple

from toolvet.client import Session
from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.contract import Inventory, take_inventory
from toolvet.reach import is_sandboxed, reach
from toolvet.text import clip
from toolvet.trace import Sent
from toolvet.wire import Event

_KEPT_MESSAGES = 40


class Connection(NamedTuple):
    """An open session with a server, and what the inspector shows about it."""

    session: Session
    inventory: Inventory
    sandboxed: bool
    messages: deque[tuple[str, str]]
    """The sender and text of the latest messages, with secrets masked."""
    exits: AsyncExitStack


class Connections:
    def __init__(self) -> None:
        self._open: dict[str, Connection] = {}
        self._turn = asyncio.Lock()

    def get(self, name: str) -> Connection | None:
        connection = self._open.get(name)
        return connection if connection and not connection.session.closed else None

    async def open(self, config: Config, name: str) -> None:
        """Connect to a configured server. The browser supplies only the server's name, so it cannot run a command."""
        trace, messages = open_trace(config, "ui", None), deque[tuple[str, str]](maxlen=_KEPT_MESSAGES)

        def keep(event: Event) -> None:
            if isinstance(event, Sent):
                messages.append(
                    (event.sender, clip(trace.masker.text(event.message.raw.decode(errors="replace")), 20_000))
                )

        trace.listeners.append(keep)
        async with self._turn, AsyncExitStack() as exits:
            await self.close(name)
            session = await exits.enter_async_context(reach(config, name, trace))
            inventory = await take_inventory(session)
            self._open[name] = Connection(
                session, inventory, is_sandboxed(config, name, None), messages, exits.pop_all()
            )

    async def close(self, name: str | None = None) -> None:
        """Close the session with one server, or every session if no name is given."""
        for each in [key for key in self._open if name in (None, key)]:
            await self._open.pop(each).exits.aclose()
