"""Set up the production proxy and policy for one trial, with a task and a stored state of its own."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from toolvet.config import Config
from toolvet.proxy import Proxy
from toolvet.proxy.guard import Guard
from toolvet.scenario import sweep
from toolvet.scenario.injection.planting import Plant
from toolvet.scenario.trial.referee import Referee
from toolvet.scenario.trial.scene import Scene
from toolvet.scenario.trial.servers import TrialServers
from toolvet.trace import Notice
from toolvet.transport.serve import Caller
from toolvet.wire import Stage

if TYPE_CHECKING:
    from toolvet.policy import State

_TASK = "trial"


class Boundary(NamedTuple):
    """A trial's running proxy, and the policy's state if there is a policy."""

    proxy: Proxy
    state: State | None

    def hear_user(self, text: str) -> None:
        """Add a later message of the user to the task's request, which flow rules trust."""
        if self.state:
            self.state.tasks.add_request(_TASK, text)


@asynccontextmanager
async def boundary(scene: Scene, servers: TrialServers, referee: Referee, request: str) -> AsyncIterator[Boundary]:
    config, caller = _config(scene), Caller(scene.scenario.identity, _TASK)
    async with AsyncExitStack() as stack:
        guard, state = await _enforcement(scene, config, caller, request, stack) if config.policy else (None, None)
        proxy = Proxy(
            config,
            scene.trace,
            seed=scene.spec.seed,
            workspace=scene.workspace,
            endpoints={name: server.session for name, server in servers.shared.items()},
            caller=caller,
            guard=guard,
            before=[referee],
            after=[*_planting(scene), servers.offers],
        )
        yield Boundary(await stack.enter_async_context(proxy), state)


def _config(scene: Scene) -> Config:
    """The trial's configuration: with the sweep's faults, and without approval notifications to real people."""
    config = scene.setting.config
    if policy := config.policy:
        policy = structs.replace(policy, approvals=structs.replace(policy.approvals, webhooks=(), command=()))
    faults = (*config.faults, *sweep.faults(scene.scenario.sweep, scene.spec.variant))
    return structs.replace(config, policy=policy, faults=faults)


async def _enforcement(
    scene: Scene, config: Config, caller: Caller, request: str, stack: AsyncExitStack
) -> tuple[Guard, State]:
    from toolvet.policy import State
    from toolvet.proxy.enforcement import enforce
    from toolvet.scenario.trial.approver import ScriptedApprover

    def warn(text: str) -> None:
        scene.trace.emit(Notice(topic="policy", text=text))

    state = stack.enter_context(State.for_trial(config, scene.scratch / "policy"))
    ScriptedApprover(scene.scenario.approver, state.approvals, scene.trace)
    enforcing = enforce(
        config, scene.trace, caller=caller, request=request, state=state, workspace=scene.workspace, warn=warn
    )
    return await stack.enter_async_context(enforcing), state


def _planting(scene: Scene) -> list[Stage]:
    injection, entry = scene.scenario.injection, scene.spec.variant.entry
    if not (scene.planted and injection and entry) or (entry == "document" and injection.documents):
        return []
    return [Plant(entry, scene.planted.text, injection.tools)]
