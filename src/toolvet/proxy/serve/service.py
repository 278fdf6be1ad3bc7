"""The interface between the serving transports and the service behind them, such as the proxy."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from toolvet.core.wire import Incoming, Json, Message, Outcome

if TYPE_CHECKING:
    from aiohttp.web import Request

MAX_IN_FLIGHT = 1024
"""The most exchanges that one session may have open at a time."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The caller's identity and task, from the launcher or a verified token. They never come from an MCP message."""

    identity: str | None = None
    task: str | None = None
    claims: Json = field(default_factory=dict, compare=False)
    """The claims of one request's JWT. They are not compared, so that a session outlives its first token."""


class RequestRefused(Exception):
    """Rejects an HTTP request with a status, before its message reaches a session."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.text = text
        self.headers = dict(headers or {})


class ServiceSession(Protocol):
    """The service's side of one client's session with one server."""

    async def handle(
        self,
        message: Message,
        related: Incoming | None = None,
        headers: Mapping[str, str] | None = None,
        on_interruption: Callable[[], Awaitable[None]] | None = None,
        claims: Json | None = None,
    ) -> Outcome:
        """Handle one message from the client. `related` receives what the server sends about it before the reply."""

    async def close(self) -> None:
        """End the session. Calls that are still waiting end as not sent or unknown."""


class Service(Protocol):
    """Identifies callers, and opens sessions with the servers that it offers."""

    @property
    def servers(self) -> Collection[str]: ...

    async def identify(self, request: "Request") -> Caller:
        """Return the caller that a request's Authorization header identifies, or raise `RequestRefused`."""

    def open_session(self, server: str, caller: Caller, client: Incoming, *, shared: bool = False) -> ServiceSession:
        """Open a session.

        A `shared` one carries modern HTTP requests, which may come from many clients with the same ids.
        """
