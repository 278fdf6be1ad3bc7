"""The inspector's sessions. Each stays open between pages, so a server keeps its state."""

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
    session: Session
    inventory: Inventory
    sandboxed: bool
    messages: deque[tuple[str, str]]
    """The latest, each with its sender. Secrets are masked."""
    exits: AsyncExitStack


class Connections:
    def __init__(self) -> None:
        self._open: dict[str, Connection] = {}
        self._turn = asyncio.Lock()

    def get(self, name: str) -> Connection | None:
        connection = self._open.get(name)
        return connection if connection and not connection.session.closed else None

    async def open(self, config: Config, name: str) -> None:
        """Only by a configured server's name, so nothing that a browser sends is ever run."""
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
        for each in [key for key in self._open if name in (None, key)]:
            await self._open.pop(each).exits.aclose()
