"""Track the sessions of one HTTP listener: which caller owns each, and when it expires.

Most clients never end their session, and a session may hold a server process, so idle sessions expire.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from toolvet.core.wire import Message, MessageKind, Outcome
from toolvet.proxy.serve.connection import HttpConnection
from toolvet.proxy.serve.server_requests import ServerRequests
from toolvet.proxy.serve.service import MAX_IN_FLIGHT, Caller, RequestRefused, Service

MAX_SESSIONS = 512
IDLE_S = 1800.0
_EVICTABLE_AFTER_S = 60


class HttpSession:
    """The HTTP side of a client's session. Each subclass implements one HTTP transport."""

    shared = False

    def __init__(self, sessions: "SessionTable", server: str, caller: Caller) -> None:
        self.key: Hashable = (server, caller) if self.shared else secrets.token_urlsafe(24)
        self.server = server
        self.caller = caller
        self.connections: dict[HttpConnection, Message | None] = {}
        self.last_used = sessions.clock()
        self._sessions = sessions
        self._server_requests = ServerRequests()
        self._tasks: set[asyncio.Task[None]] = set()
        self._session = sessions.service.open_session(server, caller, self._on_server_message, shared=self.shared)

    @property
    def has_open_calls(self) -> bool:
        """Whether a request waits for its reply. A subscription has none to wait for."""
        requests = (request for request in self.connections.values() if request)
        return bool(self._tasks) or any(request.method != "subscriptions/listen" for request in requests)

    async def _on_server_message(self, message: Message) -> Outcome:
        return await self._server_requests.send(message, self._write_unrelated)

    async def _write_unrelated(self, message: Message) -> Outcome:
        """Send the client a message that the server tied to no request."""
        raise NotImplementedError

    @contextmanager
    def track_connection(self, connection: HttpConnection, request: Message | None = None) -> Iterator[None]:
        """Register an open connection for the duration of the block, during which the session is not idle."""
        self.connections[connection] = request
        try:
            yield
        finally:
            del self.connections[connection]
            connection.response.cancel()
            self.last_used = self._sessions.clock()

    def _spawn(self, exchange: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run an exchange in a task of its own, because in the legacy revisions a disconnect does not cancel a call."""
        task = asyncio.create_task(exchange)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _check_call_limit(self, message: Message) -> None:
        if message.id is not None and max(len(self._tasks), len(self.connections)) >= MAX_IN_FLIGHT:
            raise RequestRefused(429, f"a session may have at most {MAX_IN_FLIGHT:,} calls open", {"Retry-After": "1"})

    async def close(self) -> None:
        self._server_requests.close()
        await self._session.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for connection in self.connections:
            connection.end()


S = TypeVar("S", bound=HttpSession)


class SessionTable:
    """The open sessions of a listener. At `MAX_SESSIONS`, a new session evicts the longest idle one or is refused."""

    def __init__(self, service: Service, clock: Callable[[], float], idle_s: float) -> None:
        self.service = service
        self.clock = clock
        self.is_draining = False
        self._idle_s = idle_s
        self._open: dict[Hashable, HttpSession] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._open.values()))

    def refuse_if_draining(self, message: Message | None = None) -> None:
        """While draining, refuse all but the messages that an open call may need in order to end."""
        if self.is_draining and (message is None or any(map(_begins_a_call, message.elements()))):
            raise RequestRefused(503, "the proxy is shutting down, and has not run this request", {"Retry-After": "1"})

    def open(self, session_type: type[S], server: str, caller: Caller) -> S:
        if len(self._open) >= MAX_SESSIONS:
            self._evict_idle_session()
        session = session_type(self, server, caller)
        self._open[session.key] = session
        return session

    def find(self, session_type: type[S], key: Hashable, server: str, caller: Caller) -> S | None:
        """Return the session with this key, or None if it is unknown or belongs to another caller or server."""
        session = self._open.get(key)
        return (
            session
            if isinstance(session, session_type) and (session.server, session.caller) == (server, caller)
            else None
        )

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

    def _evict_idle_session(self) -> None:
        idle = self._idle_for(_EVICTABLE_AFTER_S)
        if not idle:
            raise RequestRefused(503, f"the limit of {MAX_SESSIONS} sessions is reached", {"Retry-After": "10"})
        self.end(min(idle, key=lambda each: each.last_used))

    async def close(self) -> None:
        for session in self:
            self.end(session)
        await asyncio.gather(*self._closing)


def _begins_a_call(message: Message) -> bool:
    continues = "requestState" in message.params or "inputResponses" in message.params
    method = message.method or ""
    return message.kind is MessageKind.REQUEST and not (continues or method == "ping" or method.startswith("tasks/"))
