"""The proxy, which gives each client its own session on any transport."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.trace import Trace
from toolvet.core.wire import Endpoint, Incoming, Stage
from toolvet.core.wire.hosts import is_loopback
from toolvet.proxy.endpoints import Endpoints
from toolvet.proxy.faults import FaultInjector
from toolvet.proxy.guard import Guard, Stages
from toolvet.proxy.serve import Caller, stdio
from toolvet.proxy.serve.local import LocalEndpoint
from toolvet.proxy.session import ProxySession

if TYPE_CHECKING:
    from aiohttp.web import Request

    from toolvet.proxy.serve.listener import HttpListener


class Proxy:
    """Serves the configured servers to clients.

    Use it as an async context manager: leaving the block ends every session, listener and process.
    """

    def __init__(
        self,
        config: Config,
        trace: Trace,
        *,
        servers: Iterable[str] | None = None,
        seed: int = 0,
        workspace: Path | None = None,
        endpoints: Mapping[str, Callable[[], Endpoint]] | None = None,
        caller: Caller | None = None,
        guard: Guard | None = None,
        before: Sequence[Stage] = (),
        after: Sequence[Stage] = (),
        chaos: float = 0.0,
        show_stderr: bool = False,
    ) -> None:
        """The `before` stages run before the guard's, and `after` after the faults.

        `endpoints` replace real servers.
        """
        self.servers = tuple(dict.fromkeys([*config.servers, *(endpoints or ())] if servers is None else servers))
        self._trace = trace
        self._guard = guard or Guard(caller)
        self._caller = caller or self._guard.caller
        self._before, self._after = list(before), after
        self._endpoints = Endpoints(config, self._guard, trace.masker, workspace, endpoints or {}, show_stderr)
        self.mistakes = self._endpoints.check(self.servers)
        """What keeps some of the servers from starting. The others are served."""
        self._faults = FaultInjector(config.faults, seed=seed, chaos=chaos)
        self._faults.require_processes(filter(self._endpoints.is_remote, self.servers))
        self.sessions: set[ProxySession] = set()
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._exit_stack.push_async_callback(self._endpoints.close)
        self._exit_stack.push_async_callback(self._close_sessions)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def serve_stdio(self, server: str, streams: tuple[BinaryIO, BinaryIO]) -> None:
        """Serve one client until it disconnects. The client writes to the first pipe and reads the second."""
        self._faults.require_transport("stdio", server)
        await stdio.serve_pipes(self, server, self._caller, streams, self._endpoints.timeout_s(server))

    async def serve_socket(self, server: str, path: Path | str) -> None:
        """Begin to listen on a Unix socket, where each connection is a session framed as on stdio."""
        self._faults.require_transport("stdio", server)
        serving = stdio.serve_socket(self, server, self._caller, path, self._endpoints.timeout_s(server))
        await self._exit_stack.enter_async_context(serving)

    async def listen(
        self, host: str = "127.0.0.1", port: int = 0, *, allowed_hosts: Iterable[str] = (), idle_s: float | None = None
    ) -> "HttpListener":
        """Begin to serve both HTTP transports, the metrics and the guard's routes."""
        from toolvet.proxy.login_metadata import metadata_route
        from toolvet.proxy.metrics import ProxyMetrics
        from toolvet.proxy.serve.listener import HttpListener

        if not (is_loopback(host) or self._guard.authenticates):
            raise UsageError(
                f"anyone who can reach {host} could call these servers with your credentials.\n"
                "Listen on 127.0.0.1, or require authentication in the policy."
            )
        metrics = ProxyMetrics(self._guard, self._trace, self.sessions)
        self._before.insert(0, metrics)
        routes = [metrics.route(), metadata_route(self._guard, self.servers), *self._guard.routes()]
        listener = HttpListener(self, host, routes=routes, allowed_hosts=allowed_hosts, idle_s=idle_s)
        self._exit_stack.push_async_callback(listener.close)
        await listener.start(port)
        return listener

    def endpoint(self, server: str) -> Endpoint:
        """Return an endpoint through which a client in this process can use the proxy."""
        return LocalEndpoint(self, server, self._caller)

    async def identify(self, request: "Request") -> Caller:
        return await self._guard.identify(request)

    def open_session(self, server: str, caller: Caller, client: Incoming, *, shared: bool = False) -> ProxySession:
        session = ProxySession(
            server,
            caller,
            client,
            trace=self._trace,
            connect=partial(self._endpoints.open, server, caller),
            stages=self._build_stages,
            on_close=self.sessions.discard,
            shared=shared,
        )
        self.sessions.add(session)
        return session

    def _build_stages(self, session: ProxySession) -> Stages:
        guard_stages = self._guard.stages(session)
        faults = self._faults.stages(session.server, session.upstream.stop)
        return Stages([*self._before, *guard_stages.to_server, *faults, *self._after], guard_stages.to_client)

    async def _close_sessions(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self.sessions)))
