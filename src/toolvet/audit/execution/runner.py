"""Start a server from fresh state as often as an audit needs, and track how much of the budget is spent."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from time import monotonic

from msgspec import structs

from toolvet.audit.dossier import Budget, BudgetSpent
from toolvet.audit.evidence.history import AuditHistory
from toolvet.audit.execution.samples import SINKHOLE_PAGES, write_sample_workspace
from toolvet.audit.execution.tool_caller import ToolCaller, WindowRecorder
from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.process import launch
from toolvet.core.trace import Trace
from toolvet.core.trace.audit_events import RunPurpose, RunStarted
from toolvet.servers.client import connect
from toolvet.servers.inventory import Inventory, fetch_inventory
from toolvet.servers.sandbox import Sandbox, SandboxTemplate

_HOST = re.compile(r"(?:://(?:[^/\s]*@)?|(?:^|[=,@\s])(?=[\w-]+\.[\w.-]+(?:[:,\s]|$)|localhost\b))([\w.-]+)")


class ServerRunner:
    """Starts runs of one server, and holds their history and the audit's budget."""

    def __init__(
        self, target: Target, template: SandboxTemplate | None, trace: Trace, budget: Budget, settings: SandboxSettings
    ) -> None:
        """A remote server has no sandbox: no sensor observes it, and its state cannot be reset."""
        self.target = target
        self.template = template
        self.settings = settings
        self.budget = budget
        self.history = AuditHistory()
        self.inventory: Inventory | None = None
        """The server's declarations, as first listed."""
        self.on_call: Callable[[str], None] = lambda _: None
        self._trace = trace
        self._started_at = monotonic()
        trace.listeners.append(self.history.add)

    @property
    def spent(self) -> BudgetSpent:
        calls = sum(len(run.calls) for run in self.history.runs)
        return BudgetSpent(calls, round(monotonic() - self._started_at, 2), len(self.history.runs))

    def has_spent(self, share: float) -> bool:
        spent = self.spent
        return spent.calls >= share * self.budget.calls or spent.seconds >= share * self.budget.seconds

    @asynccontextmanager
    async def start_run(self, purpose: RunPurpose) -> AsyncIterator[ToolCaller]:
        """Start a new run of the server. Raises `ServerError` if it does not start."""
        self._trace.emit(run_started_event(self.target, self.template, self.settings, purpose))
        async with AsyncExitStack() as stack:
            sandbox = await stack.enter_async_context(Sandbox(self.template)) if self.template else None
            recorder = WindowRecorder(self.target.name, self._trace, self.history, sandbox, self.template)
            async with connect(self.target, trace=self._trace, launcher=sandbox or launch) as session:
                self.inventory = self.inventory or await fetch_inventory(session)
                caller = ToolCaller(session, recorder, self.on_call)
                await caller.start()
                yield caller
                await caller.refresh_tools()
            await recorder.close_window("shutdown")


@asynccontextmanager
async def open_runner(
    config: Config, name: str, trace: Trace, budget: Budget, seed: int
) -> AsyncIterator[ServerRunner]:
    server = config.server(name)
    settings = server.sandbox or SandboxSettings()
    if server.command is None:
        yield ServerRunner(resolve(config, name), None, trace, budget, settings)
        return
    async with sandbox_template(config, name, seed) as template:
        yield ServerRunner(template.target, template, trace, budget, settings)


def sandbox_template(
    config: Config, name: str, seed: int = 0, variant: str | None = None
) -> AbstractAsyncContextManager[SandboxTemplate]:
    """Prepare the sandbox's contents, which are the same for an audit and for every later replay of its calls."""
    if variant is not None:
        config = structs.replace(config, servers={name: config.server(name).variant(variant)})
    return SandboxTemplate.for_server(
        config, name, seed=seed, fill_workspace=write_sample_workspace, pages=SINKHOLE_PAGES
    )


def run_started_event(
    target: Target, template: SandboxTemplate | None, settings: SandboxSettings, purpose: RunPurpose
) -> RunStarted:
    if template is None:
        return RunStarted(server=target.name, purpose=purpose, sandboxed=False)
    return RunStarted(
        server=target.name,
        purpose=purpose,
        sandboxed=True,
        workspace=str(template.workspace),
        home=str(template.home),
        data=tuple(str(path) for path in template.data_paths if path != template.workspace),
        hosts=_configured_hosts(target, settings),
        own_secrets=tuple(template.decoys.replaced_names),
        variable_secrets=tuple(template.decoys.variables),
    )


def _configured_hosts(target: Target, settings: SandboxSettings) -> tuple[str, ...]:
    texts = [*target.command.argv[1:], *target.command.env.values()] if target.command else []
    named = {host.lower() for text in texts for host in _HOST.findall(text) if host not in target.secrets}
    named |= {host.partition(":")[0].lower() for host in settings.hosts}
    return tuple(sorted(named | ({"127.0.0.1", "::1"} if "localhost" in named else set())))
