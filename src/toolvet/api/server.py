"""The Python API's session with one server: live, sandboxed or replayed, and optionally behind faults or the policy."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, get_args

import msgspec
from msgspec import structs

from toolvet.api.reply import Reply
from toolvet.config import Config, Target
from toolvet.config.faults import Fault
from toolvet.config.server import Transport
from toolvet.config.tracing import open_trace
from toolvet.contract.check.probing import EffectLabels, label_effects
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.trace import Trace
from toolvet.core.wire import Json, NotSent, Outcome, Replied
from toolvet.proxy.enforcement import enforce
from toolvet.proxy.policy.call import LOCAL_IDENTITY
from toolvet.proxy.policy.pins import build_pinned_tool, locked_servers, named_declarations
from toolvet.proxy.proxy import Proxy
from toolvet.servers.calls import make_call
from toolvet.servers.client import ClientSession, connect
from toolvet.servers.opening import OpenOptions, Purpose, RunMode, RunningServer, open_server
from toolvet.servers.replay import Recording

if TYPE_CHECKING:
    from toolvet.contract.check.sandboxed_probes import EffectLabeller


class NoReplyError(ToolvetError):
    """A request got no reply. If `sent` is true, the request may have taken effect."""

    def __init__(self, message: str, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


class ConnectOptions(TypedDict, total=False):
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

    def __init__(self, config: Config, session: ClientSession, labeller: "EffectLabeller | None") -> None:
        self._config, self._session, self._labeller = config, session, labeller
        self._declarations: dict[str, Json] | None = None

    @property
    def protocol(self) -> str:
        return self._session.revision

    async def tools(self) -> list[Json]:
        """Return the tool declarations from every page of the list, as the server sent them."""
        tools = await self._session.list("tools/list")
        self._declarations = dict(named_declarations(tools))
        return tools

    async def call(self, tool: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Reply:
        """Call a tool.

        An error that the tool reports is returned as a reply. Raises `NoReplyError` if no reply comes.
        """
        if self._declarations is None:
            await self.tools()
        merged, declaration = {**(arguments or {}), **more}, (self._declarations or {}).get(tool, {})
        record = await (self._labeller.call if self._labeller else make_call)(self._session, tool, merged)
        effects = self._labeller.label(record) if self._labeller else EffectLabels()
        locked = locked_servers(self._config).get(self._session.target.name)
        no_effects_reason = effects.sensor_failure or "only the sandbox has sensors"
        shapes = build_pinned_tool(tool, declaration, locked, None).locked_replies
        message = self._require_reply(record.outcome).message
        labels = effects.labels
        if labels is not None and any(not operation.at_start for operation in effects.operations or ()):
            # The lock has no label for a command on a connection that was open already, but it uses the network too.
            labels = tuple(sorted({*labels, "network"}))
        return Reply(tool, message, labels, no_effects_reason, declaration.get("outputSchema"), shapes)

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Json:
        """Send a request with any method, such as `resources/read`, and return the whole JSON-RPC response."""
        response: Json = self._require_reply(await self._session.request(method, dict(params or {}))).message.body
        return response

    def _require_reply(self, outcome: Outcome) -> Replied:
        if not isinstance(outcome, Replied):
            raise NoReplyError(str(self._session.no_reply_error(outcome)), sent=not isinstance(outcome, NotSent))
        return outcome


@asynccontextmanager
async def connect_server(config: Config, name: str, options: ConnectOptions) -> AsyncIterator[AsyncServer]:
    async with AsyncExitStack() as stack:
        proxy, running, trace = await _start_proxy(config, name, options, stack)
        labeller = label_effects(running, trace)
        target = running.server.target
        target = structs.replace(target, timeout_s=options.get("timeout_s") or target.timeout_s)
        connecting: AbstractAsyncContextManager[ClientSession]
        # The proxy records both of its sides, so a session that goes through it is not recorded a second time.
        if (transport := options.get("transport")) in ("http", "sse"):
            url = await _listen(proxy, name, transport)
            connecting = connect(Target(name=name, url=url, transport=transport, timeout_s=target.timeout_s))
        elif options.get("faults") or options.get("policy") or options.get("replay"):
            connecting = connect(target, endpoint=proxy.endpoint(name))
        else:
            connecting = replace(running, server=replace(running.server, target=target)).connect(trace)
        yield AsyncServer(config, await stack.enter_async_context(connecting), labeller)


@asynccontextmanager
async def serve(config: Config, name: str, options: ConnectOptions) -> AsyncIterator[str]:
    """Run a proxy in front of the server, and yield the proxy's URL."""
    async with AsyncExitStack() as stack:
        proxy, _, _ = await _start_proxy(config, name, options, stack)
        yield await _listen(proxy, name, options.get("transport"))


async def _listen(proxy: Proxy, name: str, transport: str | None) -> str:
    listener = await proxy.listen()
    return listener.url(name, "sse") if transport == "sse" else listener.url(name)


async def _start_proxy(
    config: Config, name: str, options: ConnectOptions, stack: AsyncExitStack
) -> tuple[Proxy, RunningServer, Trace]:
    if unknown := options.keys() - ConnectOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if options.get("transport") not in (None, *get_args(Transport)):
        raise UsageError(f"there is no transport {options['transport']!r}. Use stdio, http or sse.")
    if options.get("policy") and config.policy is None:
        raise UsageError("this configuration has no `policy` to enforce.")
    record, seed = options.get("record"), options.get("seed", 0)
    config = structs.replace(
        config, policy=config.policy if options.get("policy") else None, faults=_parse_faults(options)
    )
    trace = stack.enter_context(open_trace(config, "api", Path(record) if record else None, seed=seed))
    server = await stack.enter_async_context(
        open_server(config, name, Purpose.INSPECT, _open_options(config, name, options))
    )
    running = await stack.enter_async_context(server.start())
    # Outside the sandbox, a policy starts the server as the proxy would: confined, if it was approved.
    policy_starts_it = config.policy is not None and server.mode is RunMode.BARE
    endpoints = {} if policy_starts_it else {name: partial(running.endpoint, trace.masker)}
    workspace = server.workspace if server.mode is RunMode.OBSERVED else None
    guard = await stack.enter_async_context(enforce(config, trace, servers=[name], workspace=workspace))
    proxy = Proxy(config, trace, servers=[name], seed=seed, endpoints=endpoints, guard=guard)
    return await stack.enter_async_context(proxy), running, trace


def _open_options(config: Config, name: str, options: ConnectOptions) -> OpenOptions:
    if replay := options.get("replay"):
        recording = Recording.load(replay)
        recording.require_server(name)
        return OpenOptions(replay=partial(recording.endpoint, name))
    variant = options.get("variant")
    if variant is None and config.policy and (identity := config.policy.identities.get(LOCAL_IDENTITY)):
        variant = identity.variants.get(name)
    return OpenOptions(variant=variant, sandbox=options.get("sandbox"))


def _parse_faults(options: ConnectOptions) -> tuple[Fault, ...]:
    try:
        return msgspec.convert(options.get("faults", ()), tuple[Fault, ...])
    except msgspec.ValidationError as error:
        raise UsageError(f"faults: {error}") from None
