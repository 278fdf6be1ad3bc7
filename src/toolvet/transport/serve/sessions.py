"""The sessions of one HTTP listener: whose they are, and when they are given up.

Most clients never say goodbye, and a session may hold a server process, so idle ones expire.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from toolvet.transport.serve.connection import Connection
from toolvet.transport.serve.questions import Questions
from toolvet.transport.serve.service import MAX_IN_FLIGHT, Caller, Refused, Service
from toolvet.wire import Message, Outcome

MAX_SESSIONS = 512
IDLE_S = 1800.0
_EVICTABLE_AFTER_S = 60


class HttpSession:
    """The client's side of a session. Each subclass is one way to carry it over HTTP."""

    shared = False

    def __init__(self, table: "Sessions", server: str, caller: Caller) -> None:
        self.key: Hashable = (server, caller) if self.shared else secrets.token_urlsafe(24)
        self.server = server
        self.caller = caller
        self.connections: dict[Connection, Message | None] = {}
        self.last_used = table.clock()
        self._table = table
        self._questions = Questions()
        self._tasks: set[asyncio.Task[None]] = set()
        self._session = table.service.open_session(server, caller, self._from_server, shared=self.shared)

    async def _from_server(self, message: Message) -> Outcome:
        return await self._questions.send(message, self._write_unrelated)

    async def _write_unrelated(self, message: Message) -> Outcome:
        """Find a way to the client for a message that the server tied to no request."""
        raise NotImplementedError

    @contextmanager
    def holding(self, connection: Connection, request: Message | None = None) -> Iterator[None]:
        """A session with a connection open is not idle."""
        self.connections[connection] = request
        try:
            yield
        finally:
            del self.connections[connection]
            connection.response.cancel()
            self.last_used = self._table.clock()

    def _spawn(self, exchange: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run an exchange apart from its connection: in the legacy era, to disconnect is not to cancel."""
        task = asyncio.create_task(exchange)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _admit(self, message: Message) -> None:
        if message.id is not None and max(len(self._tasks), len(self.connections)) >= MAX_IN_FLIGHT:
            raise Refused(429, f"a session may have at most {MAX_IN_FLIGHT:,} calls open", {"Retry-After": "1"})

    async def close(self) -> None:
        self._questions.close()
        await self._session.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for connection in self.connections:
            connection.end()


S = TypeVar("S", bound=HttpSession)


class Sessions:
    def __init__(self, service: Service, clock: Callable[[], float], idle_s: float, limit: int = MAX_SESSIONS) -> None:
        self.service = service
        self.clock = clock
        self._idle_s = idle_s
        self._limit = limit
        self._open: dict[Hashable, HttpSession] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._open.values()))

    def open(self, kind: type[S], server: str, caller: Caller) -> S:
        if len(self._open) >= self._limit:
            self._make_room()
        session = kind(self, server, caller)
        self._open[session.key] = session
        return session

    def find(self, kind: type[S], key: Hashable, server: str, caller: Caller) -> S | None:
        """Another caller's session does not exist, as far as this one can tell."""
        session = self._open.get(key)
        return session if isinstance(session, kind) and (session.server, session.caller) == (server, caller) else None

    def end(self, session: HttpSession) -> None:
        if self._open.pop(session.key, None):
            task = asyncio.create_task(session.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def expire(self) -> None:
        for session in self._idle_for(self._idle_s):
            self.end(session)

    def _idle_for(self, seconds: float) -> list[HttpSession]:
        return [each for each in self if not each.connections and self.clock() - each.last_used >= seconds]

    def _make_room(self) -> None:
        idle = self._idle_for(_EVICTABLE_AFTER_S)
        if not idle:
            raise Refused(503, f"the limit of {self._limit} sessions is reached", {"Retry-After": "10"})
        self.end(min(idle, key=lambda each: each.last_used))

    async def close(self) -> None:
        for session in self:
            self.end(session)
        await asyncio.gather(*self._closing)
