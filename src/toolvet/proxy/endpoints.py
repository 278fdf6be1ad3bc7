"""Start or connect to the server behind a session."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from toolvet.config import Config, ServerConfig, Target, resolve
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.timeouts import wait_for
from toolvet.core.trace import Masker
from toolvet.core.wire import Delivered, Endpoint, Incoming, Message, Outcome
from toolvet.proxy.guard import Guard
from toolvet.proxy.serve import Caller
from toolvet.proxy.stderr import StderrRelay
from toolvet.servers.opening import PreparedServer, Purpose, open_server


class Endpoints:
    """Opens the endpoint for each session, and owns the HTTP servers that the proxy starts."""

    def __init__(
        self,
        config: Config,
        guard: Guard,
        masker: Masker,
        workspace: Path | None,
        replacements: Mapping[str, Callable[[], Endpoint]],
        show_stderr: bool,
    ) -> None:
        self._config = config
        self._guard = guard
        self._masker = masker
        self._workspace = workspace
        self._replacements = replacements
        self._show_stderr = show_stderr
        self._http_servers: dict[tuple[str, str | None], tuple[Endpoint, PreparedServer]] = {}
        self._start_locks: dict[tuple[str, str | None], asyncio.Lock] = defaultdict(asyncio.Lock)

    def check(self, servers: Collection[str]) -> list[UsageError]:
        """Return the mistakes in the servers' settings, so that they show at startup and not at the first call.

        If no server is left to serve, the first mistake is raised.
        """
        mistakes = []
        for server in servers:
            try:
                if server not in self._replacements:
                    self._resolve(server)
            except UsageError as error:
                mistakes.append(error)
        if mistakes and len(mistakes) == len(servers):
            raise mistakes[0]
        return mistakes

    def is_remote(self, server: str) -> bool:
        return server not in self._replacements and not self._config.server(server).command

    def timeout_s(self, server: str) -> float:
        return self._config.servers.get(server, ServerConfig()).timeout_s

    async def open(self, server: str, caller: Caller, incoming: Incoming) -> Endpoint:
        """Open an endpoint to a server. Raise `ToolvetError` if the guard forbids it or it takes too long."""
        if server in self._replacements:
            return await _open_with_timeout(self._replacements[server](), incoming, self.timeout_s(server))
        config, options = self._guard.serving_options(self._config, server, caller)
        options = structs.replace(options, workspace=options.workspace or self._workspace)
        async with open_server(config, server, Purpose.SERVE, options) as prepared:
            target = prepared.target
            self._masker.add(*target.secrets)
            if target.command and target.url and target.transport != "stdio":
                return await self._connect_started_server(prepared, caller, incoming)
            return await self._open(prepared, incoming)

    async def _connect_started_server(self, server: PreparedServer, caller: Caller, incoming: Incoming) -> Endpoint:
        """Connect to an HTTP server that we start. It occupies a port, so all sessions of an identity share it."""
        target = server.target
        key = (target.name, caller.identity)
        async with self._start_locks[key]:
            if key in self._http_servers and self._http_servers[key][0].closed:
                await self._http_servers.pop(key)[0].close()
            if key not in self._http_servers:
                http_server = await self._open(server, _ignore)
                if http_server.closed:
                    return http_server  # The closed endpoint tells each call why the server did not start.
                self._http_servers[key] = http_server, server
        started = self._http_servers[key][1]
        return await self._open(replace(started, target=structs.replace(started.target, command=None)), incoming)

    async def _open(self, server: PreparedServer, incoming: Incoming) -> Endpoint:
        async with server.start() as running:
            endpoint = running.endpoint(self._masker, StderrRelay(self._masker) if self._show_stderr else None)
        # Wait a little longer than the endpoint does, because its own timeout gives a better message.
        return await _open_with_timeout(endpoint, incoming, server.target.start_timeout_s + 1)

    def _resolve(self, server: str) -> Target:
        target = resolve(self._config, server, workspace=self._workspace)
        self._masker.add(*target.secrets)
        return target

    async def close(self) -> None:
        await asyncio.gather(*(http_server.close() for http_server, _ in self._http_servers.values()))


async def _open_with_timeout(endpoint: Endpoint, incoming: Incoming, timeout_s: float) -> Endpoint:
    try:
        await wait_for(endpoint.open(incoming), timeout_s)
    except BaseException as error:
        await endpoint.close()
        if isinstance(error, TimeoutError):
            raise ToolvetError(f"no connection within {timeout_s:g} s") from None
        raise
    return endpoint


async def _ignore(_: Message) -> Outcome:
    return Delivered()
