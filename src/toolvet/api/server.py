"""The Python API's session with one server: live, sandboxed or replayed, and optionally behind faults or the policy."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypedDict, get_args

import msgspec
from msgspec import structs

from toolvet.api.answers import Answers, GivenAnswers
from toolvet.api.callers import Caller, ReplayCaller, live_caller
from toolvet.api.reply import Reply, ServerMessages
from toolvet.config import Config, Target
from toolvet.config.faults import Fault
from toolvet.config.server import Transport
from toolvet.config.tracing import open_trace
from toolvet.core.errors import IncompleteError, ToolvetError, UsageError
from toolvet.core.trace import Trace
from toolvet.core.wire import Json, Message, NotSent, Outcome, Replied
from toolvet.core.wire.revisions import META_LOG_LEVEL, MODERN
from toolvet.proxy.enforcement import enforce
from toolvet.proxy.policy.call import LOCAL_IDENTITY
from toolvet.proxy.policy.pins import build_pinned_tool, locked_servers, named_declarations
from toolvet.proxy.proxy import Proxy
from toolvet.servers.client import ClientSession, connect
from toolvet.servers.content.requests import GET_PROMPT, READ_RESOURCE
from toolvet.servers.opening import OpenOptions, Purpose, RunMode, RunningServer, open_server
from toolvet.servers.replay import Recording
from toolvet.servers.replay.endpoint import is_unrecorded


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
    strict_replay: bool
    record: str | Path | None
    faults: Sequence[Mapping[str, Any]]
    seed: int
    policy: bool
    timeout_s: float | None
    elicitation: Answers | None
    sampling: Answers | None


class AsyncServer:
    """A session with one server, as `AsyncProject.connect` opens it."""

    def __init__(
        self,
        config: Config,
        session: ClientSession,
        caller: Caller,
        answers: GivenAnswers,
        workspace: Path | None,
        strict_replay: bool,
    ) -> None:
        self._config, self._session, self._caller = config, session, caller
        self._answers, self._workspace, self._strict_replay = answers, workspace, strict_replay
        self._declarations: dict[str, Json] | None = None
        self._progress_tokens = count(1)

    @property
    def workspace(self) -> Path:
        """Where this process finds the server's workspace. In the sandbox, that is the copy."""
        return _require_workspace(self._workspace)

    def answer(self, *, elicitation: Answers | None = None, sampling: Answers | None = None) -> None:
        """Give other answers from now on. The session must have been opened with answers of the same kinds."""
        self._answers.replace(elicitation=elicitation, sampling=sampling)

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
        token, notifications = f"toolvet-{next(self._progress_tokens)}", list[Message]()
        # A server of the modern era sends log messages only for a request that names a level.
        meta = {"progressToken": token} | ({META_LOG_LEVEL: "debug"} if self.protocol in MODERN else {})
        self._answers.asked.clear()
        with self._session.channel.listening(notifications.append):
            record, effects, no_effects_reason = await self._caller(self._session.with_meta(meta), tool, merged)
        message = self._require_reply(record.outcome).message
        locked = locked_servers(self._config).get(self._session.target.name)
        shapes = build_pinned_tool(tool, declaration, locked, None).locked_replies
        during = _sort_messages(notifications, token, self._answers.asked)
        return Reply(tool, message, effects, no_effects_reason, declaration.get("outputSchema"), shapes, during)

    async def resources(self) -> list[Json]:
        return await self._session.list("resources/list")

    async def resource_templates(self) -> list[Json]:
        return await self._session.list("resources/templates/list")

    async def prompts(self) -> list[Json]:
        return await self._session.list("prompts/list")

    async def read(self, uri: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Reply:
        """Read a resource. With arguments, the URI is a template that they fill."""
        return await self.call(READ_RESOURCE + uri, arguments, **more)

    async def prompt(self, name: str, arguments: Mapping[str, str] | None = None, /, **more: str) -> Reply:
        """Get a prompt. The reply's `text` joins its messages, and its `result` holds them with their roles."""
        return await self.call(GET_PROMPT + name, arguments, **more)

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Json:
        """Send a request with any method, such as `resources/read`, and return the whole JSON-RPC response."""
        response: Json = self._require_reply(await self._session.request(method, dict(params or {}))).message.body
        return response

    def _require_reply(self, outcome: Outcome) -> Replied:
        self._answers.raise_failure()
        if not isinstance(outcome, Replied):
            raise NoReplyError(str(self._session.no_reply_error(outcome)), sent=not isinstance(outcome, NotSent))
        if self._strict_replay and is_unrecorded(outcome.message):
            raise IncompleteError(outcome.message.text)
        return outcome


def _sort_messages(notifications: list[Message], token: str, requests: list[Json]) -> ServerMessages:
    progress = [each.params for each in notifications if each.params.get("progressToken") == token]
    return ServerMessages(
        progress=[{key: each[key] for key in ("progress", "total", "message") if key in each} for each in progress],
        logs=[each.params for each in notifications if each.method == "notifications/message"],
        requests=list(requests),
    )


class ServedUrl(str):
    """The URL at which `serve` offers a server."""

    _workspace: Path | None = None

    @property
    def workspace(self) -> Path:
        """Where this process finds the server's workspace. In the sandbox, that is the copy."""
        return _require_workspace(self._workspace)


def _require_workspace(workspace: Path | None) -> Path:
    if workspace is None:
        raise UsageError("a server that is replayed, or reached at a URL, has no workspace here.")
    return workspace


def _locate_workspace(running: RunningServer) -> Path | None:
    server = running.server
    if running.sandbox:
        return running.sandbox.host_path(server.workspace)
    return server.workspace if server.target.command and not server.replay else None


@asynccontextmanager
async def connect_server(config: Config, name: str, options: ConnectOptions) -> AsyncIterator[AsyncServer]:
    async with AsyncExitStack() as stack:
        answers = GivenAnswers(elicitation=options.get("elicitation"), sampling=options.get("sampling"))
        replay = _load_replay(name, options)
        proxy, running, trace = await _start_proxy(config, name, options, replay, stack)
        caller = replay.call if replay else live_caller(running, trace)
        target = running.server.target
        target = structs.replace(target, timeout_s=options.get("timeout_s") or target.timeout_s)
        connecting: AbstractAsyncContextManager[ClientSession]
        # The proxy records both of its sides, so a session that goes through it is not recorded a second time.
        if (transport := options.get("transport")) in ("http", "sse"):
            url = await _listen(proxy, name, transport)
            connecting = connect(
                Target(name=name, url=url, transport=transport, timeout_s=target.timeout_s), answers=answers.functions
            )
        elif options.get("faults") or options.get("policy") or options.get("replay"):
            connecting = connect(target, endpoint=proxy.endpoint(name), answers=answers.functions)
        else:
            connecting = replace(running, server=replace(running.server, target=target)).connect(
                trace, answers=answers.functions
            )
        session = await stack.enter_async_context(connecting)
        strict_replay = bool(replay and options.get("strict_replay"))
        yield AsyncServer(config, session, caller, answers, _locate_workspace(running), strict_replay)


@asynccontextmanager
async def serve(config: Config, name: str, options: ConnectOptions) -> AsyncIterator[ServedUrl]:
    """Run a proxy in front of the server, and yield the proxy's URL."""
    if any(options.get(kind) is not None for kind in ("elicitation", "sampling")):
        raise UsageError("at a URL your own client answers the server, so it takes no `elicitation` or `sampling`.")
    async with AsyncExitStack() as stack:
        proxy, running, _ = await _start_proxy(config, name, options, _load_replay(name, options), stack)
        url = ServedUrl(await _listen(proxy, name, options.get("transport")))
        url._workspace = _locate_workspace(running)
        yield url


async def _listen(proxy: Proxy, name: str, transport: str | None) -> str:
    listener = await proxy.listen()
    return listener.url(name, "sse") if transport == "sse" else listener.url(name)


async def _start_proxy(
    config: Config, name: str, options: ConnectOptions, replay: ReplayCaller | None, stack: AsyncExitStack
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
        open_server(
            config,
            name,
            Purpose.INSPECT,
            OpenOptions(replay=replay.endpoint) if replay else _open_options(config, name, options),
        )
    )
    running = await stack.enter_async_context(server.start())
    # Outside the sandbox, a policy starts the server as the proxy would: confined, if it was approved.
    policy_starts_it = config.policy is not None and server.mode is RunMode.BARE
    endpoints = {} if policy_starts_it else {name: partial(running.endpoint, trace.masker)}
    workspace = server.workspace if server.mode is RunMode.OBSERVED else None
    enforcing = enforce(config, trace, servers=[name], workspace=workspace)
    guard = await stack.enter_async_context(enforcing) if config.policy else None
    proxy = Proxy(config, trace, servers=[name], seed=seed, endpoints=endpoints, guard=guard)
    return await stack.enter_async_context(proxy), running, trace


def _load_replay(name: str, options: ConnectOptions) -> ReplayCaller | None:
    path = options.get("replay")
    return ReplayCaller(Recording.load(path), name) if path else None


def _open_options(config: Config, name: str, options: ConnectOptions) -> OpenOptions:
    variant = options.get("variant")
    if variant is None and config.policy and (identity := config.policy.identities.get(LOCAL_IDENTITY)):
        variant = identity.variants.get(name)
    return OpenOptions(variant=variant, sandbox=options.get("sandbox"))


def _parse_faults(options: ConnectOptions) -> tuple[Fault, ...]:
    try:
        return msgspec.convert(options.get("faults", ()), tuple[Fault, ...])
    except msgspec.ValidationError as error:
        raise UsageError(f"faults: {error}") from None
