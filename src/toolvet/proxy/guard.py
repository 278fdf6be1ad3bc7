"""Where enforcement plugs into the proxy. This base class lets everything through."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from toolvet import process
from toolvet.config import Target
from toolvet.transport.serve import Caller
from toolvet.wire import Message, Stage

if TYPE_CHECKING:
    from aiohttp.web import RouteDef


class Link(Protocol):
    """One session, as its stages see it."""

    @property
    def server(self) -> str: ...

    @property
    def session(self) -> str: ...

    @property
    def caller(self) -> Caller: ...

    @property
    def generation(self) -> int:
        """Names the upstream that the next request will reach. It changes as soon as the present one is dead."""

    @property
    def greeting(self) -> Message | None:
        """The latest reply to `initialize`, which after a reconnect is that of the fresh upstream."""


class Stages(NamedTuple):
    to_server: Sequence[Stage] = ()
    to_client: Sequence[Stage] = ()
    """These get all that answers no open request: notifications, the server's requests, late replies, stray lines."""


class Guard:
    def __init__(self, caller: Caller | None = None) -> None:
        self.caller = caller or Caller()
        """Whom the launcher named."""

    @property
    def authenticates(self) -> bool:
        """Whether `identify` turns strangers away. Only then may the proxy listen beyond loopback."""
        return False

    async def identify(self, authorization: str | None) -> Caller:
        """Who sent this HTTP request. Raises `Refused`."""
        return self.caller

    async def reach(self, target: Target, caller: Caller) -> tuple[Target, process.Launcher]:
        """How to start or connect to a server for this caller. A `ToolvetError` leaves the call not sent."""
        return target, process.launch

    def stages(self, link: Link) -> Stages:
        return Stages()

    def routes(self) -> "list[RouteDef]":
        """Control routes, under `/-/`. Each authenticates its own requests."""
        return []
