"""Provide a trial's servers, each of which is sandboxed, played from a recording, or declared disposable."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from msgspec import structs

from toolvet.client import ServerError, Session, connect
from toolvet.config import Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.errors import IncompleteError
from toolvet.process import Launcher, launch
from toolvet.scenario.trial.offers import Offers
from toolvet.scenario.trial.scene import Scene
from toolvet.scenario.trial.shared import SharedServer
from toolvet.trace import FaultInjected
from toolvet.trace.trial_events import ServerDown
from toolvet.transport import make_endpoint
from toolvet.wire import Cause, Event


class TrialServers:
    """The servers of one trial, by name, and the tools that they offer."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.targets: dict[str, Target] = {}
        self.shared: dict[str, SharedServer] = {}
        self.offers = Offers()

    def notice(self, event: Event) -> None:
        if isinstance(event, FaultInjected) and event.kind == "crash":
            self.shared[event.server or ""].crashed = True

    def connect(self, name: str) -> AbstractAsyncContextManager[Session]:
        """Open a session that bypasses the policy, the faults and the trace, in the agent's protocol revision."""
        server, target = self.shared[name], self.targets[name]
        revision = server.greeting.result.get("protocolVersion") if server.greeting else target.protocol
        return connect(structs.replace(target, protocol=revision), endpoint=server.session(), stages=[self.offers])

    async def start_all(self) -> None:
        for name in self._scene.setting.real_servers:
            with suppress(ServerError):  # The agent will find it down, and the trial will say so.
                async with self.connect(name) as session:
                    await session.list("tools/list")

    def report(self) -> None:
        """Record the servers' tools and which servers were down. Raises `IncompleteError` for refused credentials."""
        for event in self.offers.events():
            self._scene.trace.emit(event)
        for name, server in self.shared.items():
            if (failure := server.failure) and failure.cause is Cause.CREDENTIALS:
                raise IncompleteError(f'server "{name}" refused the credentials: {failure.detail}')
            if failure:
                self._scene.trace.emit(ServerDown(server=name, reason=failure.detail))


@asynccontextmanager
async def fresh_servers(scene: Scene) -> AsyncIterator[TrialServers]:
    """Provide new servers for the length of the block. Each starts when its first session opens."""
    servers = TrialServers(scene)
    scene.trace.listeners.append(servers.notice)
    async with AsyncExitStack() as stack:
        for name in scene.setting.config.servers:
            make = _mocked if name in scene.scenario.mocks else _real
            servers.targets[name], servers.shared[name] = await make(scene, name, stack)
            stack.push_async_callback(servers.shared[name].close)
        yield servers


async def _mocked(scene: Scene, name: str, _: AsyncExitStack) -> tuple[Target, SharedServer]:
    return Target(name=name), SharedServer(scene.setting.mock(name))


async def _real(scene: Scene, name: str, stack: AsyncExitStack) -> tuple[Target, SharedServer]:
    config = scene.setting.config
    target = resolve(config, name, workspace=scene.workspace, variant=scene.setting.variant_of(name))
    launcher: Launcher = launch
    if target.command and (settings := config.servers[name].sandbox):
        target, launcher = await _sandboxed(scene, target, settings, stack)
    return target, SharedServer(partial(make_endpoint, target, launcher, scene.trace.masker))


async def _sandboxed(
    scene: Scene, target: Target, settings: SandboxSettings, stack: AsyncExitStack
) -> tuple[Target, Launcher]:
    from toolvet.sandbox import Blueprint, Sandbox

    surroundings = Blueprint.around(target, settings, scene.workspace, seed=scene.spec.seed, shared=True)
    blueprint = await stack.enter_async_context(surroundings)
    return blueprint.target, await stack.enter_async_context(Sandbox(blueprint))
