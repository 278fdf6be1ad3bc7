"""The Python API's session with one server: live, sandboxed or replayed, and optionally behind faults or the policy."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, get_args

import msgspec
from msgspec import structs

from toolvet.api.reply import Reply
from toolvet.check.venue import Venue
from toolvet.client import Session, connect
from toolvet.config import Config, Target, require_consent
from toolvet.config.faults import Fault
from toolvet.config.server import Transport
from toolvet.config.tracing import open_trace
from toolvet.errors import ToolvetError, UsageError
from toolvet.policy.pins import locked_servers, named, tool_of
from toolvet.proxy import Proxy
from toolvet.proxy.enforcement import enforce
from toolvet.reach import venue_of
from toolvet.replay import Recording
from toolvet.trace import Trace
from toolvet.transport import make_endpoint
from toolvet.wire import Json, NotSent, Outcome, Replied


class NoReplyError(ToolvetError):
    """A request got no reply. If `sent` is true, the request may have taken effect."""

    def __init__(self, message: str, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


class Reach(TypedDict, total=False):
    """The keyword arguments of `connect` and `serve`."""

    sandbox: bool | None
    variant: str | None
    transport: Transport | None
    replay: str | Path | None
    record: str | Path | None
    faults: Sequence[Mapping[str, Any]]
    seed: int
    policy: bool
    timeout_s: float | None


class AsyncServer:
    """A session with one server, as `AsyncProject.connect` opens it."""

    def __init__(self, config: Config, session: Session, venue: Venue) -> None:
        self._config, self._session, self._venue = config, session, venue
        self._declared: dict[str, Json] | None = None

    @property
    def protocol(self) -> str:
        return self._session.revision

    async def tools(self) -> list[Json]:
        """Return the tool declarations from every page of the list, as the server sent them."""
        tools = await self._session.list("tools/list")
        self._declared = dict(named(tools))
        return tools

    async def call(self, tool: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Reply:
        """Call a tool.

        An error that the tool reports is returned as a reply. Raises `NoReplyError` if no reply comes.
        """
        if self._declared is None:
            await self.tools()
        given, declaration = {**(arguments or {}), **more}, (self._declared or {}).get(tool, {})
        watched = await self._venue.watch(tool, given, partial(self._session.call_tool, tool, given))
        locked = locked_servers(self._config).get(self._session.target.name)
        unwatched = watched.sensor_failure or "only the sandbox has sensors"
        shapes = tool_of(tool, declaration, locked, None).locked_replies
        message = self._replied(watched.outcome).message
        return Reply(tool, message, watched.effects, unwatched, declaration.get("outputSchema"), shapes)

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Json:
        """Send a request with any method, such as `resources/read`, and return the whole JSON-RPC response."""
        response: Json = self._replied(await self._session.request(method, dict(params or {}))).message.body
        return response

    def _replied(self, outcome: Outcome) -> Replied:
        if not isinstance(outcome, Replied):
            raise NoReplyError(str(self._session.no_reply(outcome)), sent=not isinstance(outcome, NotSent))
        return outcome


@asynccontextmanager
async def open_server(config: Config, name: str, how: Reach) -> AsyncIterator[AsyncServer]:
    async with AsyncExitStack() as stack:
        proxy, venue, trace = await _proxy(config, name, how, stack)
        target = structs.replace(venue.target, timeout_s=how.get("timeout_s") or venue.target.timeout_s)
        # The proxy records both of its sides, so a session that goes through it is not recorded a second time.
        if (transport := how.get("transport")) in ("http", "sse"):
            url = await _listen(proxy, name, transport)
            reaching = connect(Target(name=name, url=url, transport=transport, timeout_s=target.timeout_s))
        elif how.get("faults") or how.get("policy") or how.get("replay"):
            reaching = connect(target, endpoint=proxy.endpoint(name))
        else:
            reaching = connect(target, trace=trace, launcher=venue.launcher)
        yield AsyncServer(config, await stack.enter_async_context(reaching), venue)


@asynccontextmanager
async def serve(config: Config, name: str, how: Reach) -> AsyncIterator[str]:
    """Run a proxy in front of the server, and yield the proxy's URL."""
    async with AsyncExitStack() as stack:
        proxy, _, _ = await _proxy(config, name, how, stack)
        yield await _listen(proxy, name, how.get("transport"))


async def _listen(proxy: Proxy, name: str, transport: str | None) -> str:
    listener = await proxy.listen()
    return listener.url(name, "sse") if transport == "sse" else listener.url(name)


async def _proxy(config: Config, name: str, how: Reach, stack: AsyncExitStack) -> tuple[Proxy, Venue, Trace]:
    if unknown := how.keys() - Reach.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if how.get("transport") not in (None, *get_args(Transport)):
        raise UsageError(f"there is no transport {how['transport']!r}. Use stdio, http or sse.")
    if how.get("policy") and config.policy is None:
        raise UsageError("this configuration has no `policy` to enforce.")
    record, seed = how.get("record"), how.get("seed", 0)
    config = structs.replace(config, policy=config.policy if how.get("policy") else None, faults=_faults(how))
    trace = stack.enter_context(open_trace(config, "api", Path(record) if record else None, seed=seed))
    endpoints: dict[str, Any] = {}
    if replay := how.get("replay"):
        recording = Recording.load(replay)
        recording.require(name)
        venue, endpoints[name] = Venue(Target(name=name), config.folder), partial(recording.endpoint, name)
    elif how.get("policy") and not how.get("sandbox"):  # The policy starts the server, confined if it was approved.
        require_consent(config, [name])
        venue = Venue(Target(name=name, timeout_s=config.server(name).timeout_s), config.folder)
    else:
        venue = await stack.enter_async_context(venue_of(config, name, trace, how.get("sandbox"), how.get("variant")))
        endpoints[name] = partial(make_endpoint, venue.target, venue.launcher, trace.masker)
    guard = await stack.enter_async_context(enforce(config, trace, servers=[name]))
    proxy = Proxy(config, trace, servers=[name], seed=seed, endpoints=endpoints, guard=guard)
    return await stack.enter_async_context(proxy), venue, trace


def _faults(how: Reach) -> tuple[Fault, ...]:
    try:
        return msgspec.convert(how.get("faults", ()), tuple[Fault, ...])
    except msgspec.ValidationError as error:
        raise UsageError(f"faults: {error}") from None
