"""Start a server from fresh state as often as an audit needs, and track how much of the budget is spent."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from time import monotonic

from msgspec import structs

from toolvet.audit.evidence.history import History
from toolvet.audit.lab.bench import Bench, Watcher
from toolvet.audit.lab.samples import PAGES, furnish
from toolvet.client import connect
from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.contract import Inventory, take_inventory
from toolvet.dossier import Budget, Spent
from toolvet.process import launch
from toolvet.sandbox import Blueprint, Sandbox
from toolvet.trace import Trace
from toolvet.trace.audit_events import Purpose, RunStarted

_HOST = re.compile(r"(?:://(?:[^/\s]*@)?|(?:^|[=,@\s])(?=[\w-]+\.[\w.-]+(?:[:,\s]|$)|localhost\b))([\w.-]+)")


class Lab:
    """Starts runs of one server, and holds their history and the audit's budget."""

    def __init__(
        self, target: Target, blueprint: Blueprint | None, trace: Trace, budget: Budget, settings: SandboxSettings
    ) -> None:
        """A remote server has no sandbox: no sensor observes it, and its state cannot be reset."""
        self.target = target
        self.blueprint = blueprint
        self.settings = settings
        self.budget = budget
        self.history = History()
        self.inventory: Inventory | None = None
        """The server's declarations, as first listed."""
        self.say: Callable[[str], None] = lambda _: None
        self._trace = trace
        self._began = monotonic()
        trace.listeners.append(self.history.add)

    @property
    def spent(self) -> Spent:
        calls = sum(len(run.calls) for run in self.history.runs)
        return Spent(calls, round(monotonic() - self._began, 2), len(self.history.runs))

    def has_spent(self, share: float) -> bool:
        spent = self.spent
        return spent.calls >= share * self.budget.calls or spent.seconds >= share * self.budget.seconds

    @asynccontextmanager
    async def fresh(self, purpose: Purpose) -> AsyncIterator[Bench]:
        """Start a new run of the server. Raises `ServerError` if it does not start."""
        self._trace.emit(run_started(self.target, self.blueprint, self.settings, purpose))
        async with AsyncExitStack() as stack:
            box = await stack.enter_async_context(Sandbox(self.blueprint)) if self.blueprint else None
            watcher = Watcher(self.target.name, self._trace, self.history, box, self.blueprint)
            async with connect(self.target, trace=self._trace, launcher=box or launch) as session:
                self.inventory = self.inventory or await take_inventory(session)
                bench = Bench(session, watcher, self.say)
                await bench.start()
                yield bench
                await bench.relist()
            await watcher.close_window("shutdown")


@asynccontextmanager
async def open_lab(config: Config, name: str, trace: Trace, budget: Budget, seed: int) -> AsyncIterator[Lab]:
    server = config.server(name)
    settings = server.sandbox or SandboxSettings()
    if server.command is None:
        yield Lab(resolve(config, name), None, trace, budget, settings)
        return
    async with sandbox_blueprint(config, name, seed) as blueprint:
        yield Lab(blueprint.target, blueprint, trace, budget, settings)


def sandbox_blueprint(
    config: Config, name: str, seed: int = 0, variant: str | None = None
) -> AbstractAsyncContextManager[Blueprint]:
    """Prepare the sandbox's contents, which are the same for an audit and for every later replay of its calls."""
    if variant is not None:
        config = structs.replace(config, servers={name: config.server(name).variant(variant)})
    return Blueprint.of(config, name, seed=seed, furnish=furnish, pages=PAGES)


def run_started(target: Target, blueprint: Blueprint | None, settings: SandboxSettings, purpose: Purpose) -> RunStarted:
    if blueprint is None:
        return RunStarted(server=target.name, purpose=purpose, sandboxed=False)
    return RunStarted(
        server=target.name,
        purpose=purpose,
        sandboxed=True,
        workspace=str(blueprint.workspace),
        home=str(blueprint.home),
        data=tuple(str(path) for path in blueprint.data if path != blueprint.workspace),
        hosts=_configured_hosts(target, settings),
        own_secrets=tuple(blueprint.decoys.own),
        variable_secrets=tuple(blueprint.decoys.variables),
    )


def _configured_hosts(target: Target, settings: SandboxSettings) -> tuple[str, ...]:
    texts = [*target.command.argv[1:], *target.command.env.values()] if target.command else []
    named = {host.lower() for text in texts for host in _HOST.findall(text) if host not in target.secrets}
    named |= {host.partition(":")[0].lower() for host in settings.hosts}
    return tuple(sorted(named | ({"127.0.0.1", "::1"} if "localhost" in named else set())))
