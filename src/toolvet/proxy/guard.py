"""The interface through which policy enforcement plugs into the proxy."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from toolvet.config import Config
from toolvet.core.wire import Context, Json, Message, Outcome, Stage
from toolvet.proxy.serve import Caller
from toolvet.servers.opening import OpenOptions

if TYPE_CHECKING:
    from aiohttp.web import Request, RouteDef

METADATA_PATH = "/.well-known/oauth-protected-resource"


class SessionInfo(Protocol):
    """What a guard's stages can know about their session."""

    @property
    def server(self) -> str: ...

    @property
    def session(self) -> str: ...

    @property
    def caller(self) -> Caller: ...

    @property
    def generation(self) -> int:
        """A number for the upstream that the next request will reach. It changes as soon as the current one dies."""

    @property
    def initialize_reply(self) -> Message | None:
        """The latest reply to `initialize`. After a reconnect, it is the new upstream's reply."""

    @property
    def client_capabilities(self) -> Json:
        """What a legacy client has offered in its handshake, before the policy withheld any of it."""

    async def send_to_client(self, message: Message, about: Context | None = None) -> Outcome:
        """Send the proxy's own message to the client, on the stream of the open request that it is `about`."""

    def run_until_closed(self, work: Coroutine[None, None, object]) -> "asyncio.Task[object]":
        """Start a task that is cancelled when the session ends."""

    async def stop_server(self) -> None:
        """End the session's upstream. The next message starts a fresh one."""


class Stages(NamedTuple):
    """The stages of one session, for each direction."""

    to_server: Sequence[Stage] = ()
    to_client: Sequence[Stage] = ()
    """These get every message that answers no open request.

    That means notifications, the server's requests, late replies and lines that are not JSON-RPC.
    """


class Guard:
    """Authenticates callers and supplies each session's stages. This base class allows everything."""

    def __init__(self, caller: Caller | None = None) -> None:
        self.caller = caller or Caller()
        """The caller that was named when the proxy was started."""

    @property
    def authenticates(self) -> bool:
        """Whether `identify` rejects unknown callers. Only then may the proxy listen beyond loopback."""
        return False

    async def identify(self, request: "Request") -> Caller:
        """Return the caller for an HTTP request's `Authorization` header, or raise `RequestRefused`."""
        return self.caller

    async def describe_resource(self, request: "Request", path: str) -> Json | None:
        """Return the metadata that tells a host where to log in for this path, or None if there is no such place."""
        return None

    def serving_options(self, config: Config, server: str, caller: Caller) -> tuple[Config, OpenOptions]:
        """Return the configuration in force, and the options with which a server is opened for this caller.

        After a `ToolvetError` the call is not sent.
        """
        return config, OpenOptions()

    def stages(self, session: SessionInfo) -> Stages:
        return Stages()

    def routes(self) -> "list[RouteDef]":
        """Return the control routes, under `/-/`. Each authenticates its own requests."""
        return []
