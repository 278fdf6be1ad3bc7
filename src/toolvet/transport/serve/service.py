"""What a serving transport needs from whatever it serves."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Protocol

from msgspec import Struct

from toolvet.wire import Incoming, Message, Outcome

MAX_IN_FLIGHT = 1024
"""Open exchanges of one session."""


class Caller(Struct, frozen=True):
    """Who is calling, as the launcher or a verified token says. It never comes from an MCP message."""

    identity: str | None = None
    task: str | None = None


class Refused(Exception):
    """Turns an HTTP request away before its message reaches a session."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.text = text
        self.headers = dict(headers or {})


class Session(Protocol):
    async def handle(
        self,
        message: Message,
        related: Incoming | None = None,
        headers: Mapping[str, str] | None = None,
        on_interruption: Callable[[], Awaitable[None]] | None = None,
    ) -> Outcome:
        """Take one message of the client's. `related` takes what the server says about it before replying."""

    async def close(self) -> None:
        """Calls that still wait end as not sent or unknown."""


class Service(Protocol):
    @property
    def servers(self) -> Collection[str]: ...

    async def identify(self, authorization: str | None) -> Caller:
        """Raises `Refused`."""

    def open_session(self, server: str, caller: Caller, client: Incoming, *, shared: bool = False) -> Session:
        """A `shared` session carries modern HTTP requests, which may come from many clients with the same ids."""
