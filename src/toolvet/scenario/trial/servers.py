"""Provide a trial's servers, each of which is sandboxed, played from a recording, or declared disposable."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from msgspec import structs

from toolvet.config import Target
from toolvet.core.errors import IncompleteError
from toolvet.core.trace import FaultInjected
from toolvet.core.trace.trial_events import ServerDown
from toolvet.core.wire import Cause, Event
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.shared_server import SharedServer
from toolvet.scenario.trial.tool_lists import ToolListRecorder
from toolvet.servers.client import ClientSession, ServerError, connect
from toolvet.servers.opening import OpenOptions, PreparedServer, Purpose, RunningServer, open_server


class TrialServers:
    """The servers of one trial, by name, and the tools that they offer."""

    def __init__(self, trial: TrialContext) -> None:
        self._trial = trial
        self.targets: dict[str, Target] = {}
        self.shared: dict[str, SharedServer] = {}
        self.tool_lists = ToolListRecorder()
        self.running: dict[str, RunningServer] = {}

    def on_event(self, event: Event) -> None:
        if isinstance(event, FaultInjected) and event.kind == "crash":
            self.shared[event.server or ""].crashed = True

    def connect(self, name: str) -> AbstractAsyncContextManager[ClientSession]:
        """Open a session that bypasses the policy, the faults and the trace, in the agent's protocol revision."""
        server, target = self.shared[name], self.targets[name]
        revision = server.initialize_reply.result.get("protocolVersion") if server.initialize_reply else target.protocol
        return connect(
            structs.replace(target, protocol=revision), endpoint=server.new_session(), stages=[self.tool_lists]
        )

    async def wait_until_ready(self) -> None:
        """Start the local servers, so that the time which they need does not count against the agent's handshake."""
        local = [name for name in self._trial.resolved.real_servers if self.targets[name].command]
        await asyncio.gather(*(self.shared[name].start(self.targets[name].start_timeout_s) for name in local))

    async def start_all(self) -> None:
        for name in self._trial.resolved.real_servers:
            with suppress(ServerError):  # The agent will find it down, and the trial will say so.
                async with self.connect(name) as session:
                    await session.list("tools/list")

    def record_tools(self) -> None:
        for event in self.tool_lists.events():
            self._trial.trace.emit(event)

    def record_status(self) -> None:
        """Record which servers were down. Raises `IncompleteError` for refused credentials."""
        for name, server in self.shared.items():
            if (failure := server.failure) and failure.cause is Cause.CREDENTIALS:
                raise IncompleteError(f'server "{name}" refused the credentials: {failure.detail}')
            if failure:
                self._trial.trace.emit(ServerDown(server=name, reason=failure.detail))


@asynccontextmanager
async def fresh_servers(trial: TrialContext) -> AsyncIterator[TrialServers]:
    """Provide new servers for the length of the block. None of them is started yet."""
    servers = TrialServers(trial)
    trial.trace.listeners.append(servers.on_event)
    async with AsyncExitStack() as stack:
        for name in trial.resolved.config.servers:
            server = await stack.enter_async_context(_open_for_trial(trial, name))
            running = await stack.enter_async_context(server.start())
            servers.running[name] = running
            servers.targets[name] = server.target
            servers.shared[name] = SharedServer(partial(running.endpoint, trial.trace.masker))
            stack.push_async_callback(servers.shared[name].close)
        yield servers


def _open_for_trial(trial: TrialContext, name: str) -> AbstractAsyncContextManager[PreparedServer]:
    resolved = trial.resolved
    if name in trial.scenario.mocks:
        options = OpenOptions(replay=resolved.load_mock(name))
    else:
        options = OpenOptions(variant=resolved.variant_of(name), workspace=trial.workspace, seed=trial.spec.seed)
    return open_server(resolved.config, name, Purpose.TRIAL, options)
