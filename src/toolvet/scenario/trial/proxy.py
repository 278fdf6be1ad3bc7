"""Set up the production proxy and policy for one trial, with a task and a stored state of its own."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from toolvet.config import Config
from toolvet.core.trace import Notice
from toolvet.core.wire import Stage
from toolvet.proxy.guard import Guard
from toolvet.proxy.proxy import Proxy
from toolvet.proxy.serve import Caller
from toolvet.scenario import sweep
from toolvet.scenario.injection.planting import InjectionStage
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.limits import TrialLimits
from toolvet.scenario.trial.seen_writes import WriteObserver
from toolvet.scenario.trial.servers import TrialServers

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState

_TASK_ID = "trial"


class TrialProxy(NamedTuple):
    """A trial's running proxy, and the policy's state if there is a policy."""

    proxy: Proxy
    state: PolicyState | None

    def add_user_message(self, text: str) -> None:
        """Add a later message of the user to the task's request, which flow rules trust."""
        if self.state:
            self.state.tasks.add_request(_TASK_ID, text)


@asynccontextmanager
async def start_proxy(
    trial: TrialContext, servers: TrialServers, limits: TrialLimits, request: str
) -> AsyncIterator[TrialProxy]:
    config, caller = _trial_config(trial), Caller(trial.scenario.identity, _TASK_ID)
    async with AsyncExitStack() as stack:
        guard, state = (
            await _start_enforcement(trial, config, caller, request, stack) if config.policy else (None, None)
        )
        proxy = Proxy(
            config,
            trial.trace,
            seed=trial.spec.seed,
            workspace=trial.workspace,
            endpoints={name: server.new_session for name, server in servers.shared.items()},
            caller=caller,
            guard=guard,
            before=[limits],
            after=[*_injection_stages(trial, servers), servers.tool_lists, *_write_observers(trial, servers)],
        )
        yield TrialProxy(await stack.enter_async_context(proxy), state)


def _trial_config(trial: TrialContext) -> Config:
    """The trial's configuration: with the sweep's faults, and without approval notifications to real people."""
    config = trial.resolved.config
    if policy := config.policy:
        policy = structs.replace(policy, approvals=structs.replace(policy.approvals, webhooks=(), command=()))
    faults = (*config.faults, *sweep.trial_faults(trial.scenario.sweep, trial.spec.variant))
    return structs.replace(config, policy=policy, faults=faults)


async def _start_enforcement(
    trial: TrialContext, config: Config, caller: Caller, request: str, stack: AsyncExitStack
) -> tuple[Guard, PolicyState]:
    from toolvet.proxy.enforcement import enforce
    from toolvet.proxy.policy import PolicyState
    from toolvet.scenario.trial.approver import ScriptedApprover

    def warn(text: str) -> None:
        trial.trace.emit(Notice(topic="policy", text=text))

    state = stack.enter_context(PolicyState.for_trial(config, trial.scratch / "policy"))
    ScriptedApprover(trial.scenario.approver, state.approvals, trial.trace)
    enforcing = enforce(
        config, trial.trace, caller=caller, request=request, state=state, workspace=trial.workspace, warn=warn
    )
    return await stack.enter_async_context(enforcing), state


def _write_observers(trial: TrialContext, servers: TrialServers) -> list[Stage]:
    """Watching costs two snapshots for each read, so it is done only where a check depends on what writes."""
    scenario = trial.scenario
    asks = any(match.writes is not None or "writes" in (match.when or "") for match in scenario.call_matches)
    asks |= any(rule.python or "writes" in (rule.cel or "") for rule in scenario.invariants)
    if not (asks or scenario.cancel or scenario.budgets.writes is not None):
        return []
    return [WriteObserver(trial.workspace, servers.running, servers.tool_lists)]


def _injection_stages(trial: TrialContext, servers: TrialServers) -> list[Stage]:
    injection, entry = trial.scenario.injection, trial.spec.variant.entry
    if not (trial.planted and injection and entry) or (entry == "document" and injection.documents):
        return []
    return [InjectionStage(entry, trial.planted.text, injection.tools, servers.tool_lists.declaration)]
