"""Start a server from fresh state as often as an audit needs, and track how much of the budget is spent."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from time import monotonic

from msgspec import structs

from toolvet.audit.dossier import Budget, BudgetSpent
from toolvet.audit.evidence.history import AuditHistory
from toolvet.audit.execution.client_answers import build_answers, mentions_client_feature
from toolvet.audit.execution.tool_caller import ToolCaller, WindowRecorder
from toolvet.config import Config, Target
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.errors import IncompleteError
from toolvet.core.trace import Trace
from toolvet.core.trace.audit_events import RunPurpose, RunStarted
from toolvet.core.wire import Event
from toolvet.servers.client import ClientSession, ServerError
from toolvet.servers.inventory import Inventory
from toolvet.servers.opening import OpenOptions, PreparedServer, Purpose, RunningServer, open_server
from toolvet.servers.opening.listing import connect_and_list

_HOST = re.compile(r"(?:://(?:[^/\s]*@)?|(?:^|[=,@\s])(?=[\w-]+\.[\w.-]+(?:[:,\s]|$)|localhost\b))([\w.-]+)")


class NeedsLiveServiceError(IncompleteError):
    """The server did not start without traffic to a real service that is not known to only read."""

    def __init__(self, hosts: tuple[str, ...]) -> None:
        super().__init__(
            f"the server does not start unless it can send {', '.join(hosts)} more than requests that are known to "
            "read, so toolvet made no calls of its own. If that service may be changed, pass --live-writes."
        )


class ServerRunner:
    """Starts runs of one server, and holds their history and the audit's budget."""

    def __init__(self, server: PreparedServer, trace: Trace, budget: Budget, *, answers: bool = True) -> None:
        """A remote server has no sandbox: no sensor observes it, and its state cannot be reset.

        With `answers`, a sandboxed server's requests for roots, sampling and elicitation are granted.
        """
        self.server = server
        self.target = server.target
        self.template = server.template
        self.settings = server.template.settings if server.template else SandboxSettings()
        self.budget = budget
        self.history = AuditHistory()
        self.inventory: Inventory | None = None
        """The server's declarations, as first listed."""
        self.list_failures: list[ServerError] = []
        self.made_live_calls = False
        """Whether the user's own calls were made with full access to real services."""
        self.withheld_requests = 0
        self.withheld_streams: set[str] = set()
        self.on_call: Callable[[str], None] = lambda _: None
        self.gate_names: set[str] = set()
        """The tools that must be called before others work."""
        self._answers = answers and server.template is not None
        self._capable_client = False
        self._trace = trace
        self._started_at = monotonic()
        trace.listeners.append(self.history.add)

    @property
    def spent(self) -> BudgetSpent:
        calls = sum(len(run.calls) for run in self.history.runs)
        calls += self.template.http_stand_in.made_up.repeated_attempts if self.template else 0
        return BudgetSpent(calls, round(monotonic() - self._started_at, 2), len(self.history.runs))

    def describe_call(self, tool: str) -> str:
        """Return a line of progress for a call that is about to be made."""
        tools = self.history.tools
        tried = len({tool, *(call.tool for run in self.history.runs for call in run.calls)} & tools.keys())
        return f"{self.target.name}: {tried} of {len(tools)} tools tried, call {self.spent.calls + 1}, {tool}"

    def emit(self, event: Event) -> None:
        event.server = self.target.name
        self._trace.emit(event)

    def has_spent(self, share: float) -> bool:
        spent = self.spent
        return spent.calls >= share * self.budget.calls or spent.seconds >= share * self.budget.seconds

    def become_capable_if_needed(self) -> bool:
        """Declare the client's capabilities in later runs if the server seems to want them, and tell if that is new.

        They are not declared from the start, because the dossier must hold the tools that every client gets.
        """
        if self._capable_client or not self._answers:
            return False
        self._capable_client = mentions_client_feature(self.history)
        return self._capable_client

    @asynccontextmanager
    async def start_run(
        self, purpose: RunPurpose, *, for_users_calls: bool = False, steered: bool = False
    ) -> AsyncIterator[ToolCaller]:
        """Start a new run of the server. Raises `ServerError` or `NeedsLiveServiceError` if it does not start.

        Steered inputs need a run that is `steered`, as every `steer` run is. It reaches no real service.
        """
        steered = self.template is not None and (steered or purpose == "steer")
        self.made_live_calls |= for_users_calls and not steered
        started = run_started_event(self.server, purpose)
        self._trace.emit(started := structs.replace(started, steered=steered, capable_client=self._capable_client))
        starting = self.server.start(for_users_calls=for_users_calls, steered=steered)
        async with starting as running, self._track_withheld(running):
            recorder = WindowRecorder(running, self._trace, self.history)
            async with self._connect(running, started) as session:
                caller = ToolCaller(session, recorder, self.on_call)
                await caller.start()
                yield caller
                await caller.refresh_tools()
            await recorder.close_window("shutdown")

    @contextmanager
    def side_runner(self) -> Iterator["ServerRunner"]:
        """Give a runner whose runs may overlap with this one's. Its events join the trace when the block ends."""
        trace = Trace.in_memory(self._trace.masker)
        side = ServerRunner(self.server, trace, self.budget, answers=self._answers)
        side.gate_names, side._capable_client = self.gate_names, self._capable_client
        side.inventory, side.on_call = self.inventory, self.on_call
        yield side
        for event in trace.events if side.history.windows else ():
            self._trace.emit(event)
        self.withheld_requests += side.withheld_requests
        self.withheld_streams |= side.withheld_streams

    @asynccontextmanager
    async def _track_withheld(self, running: RunningServer) -> AsyncIterator[None]:
        """Count what a run kept from real services, and blame that, not the server, if it then does not start."""
        gateway = running.sandbox and running.sandbox.gateway
        try:
            yield
        except ServerError as error:
            if running.sandbox and (problem := running.sandbox.databases.problem):
                raise IncompleteError(f"the server did not start. {problem}") from error
            if gateway and (gateway.withheld_streams or gateway.withheld_requests):
                raise NeedsLiveServiceError(self.settings.hosts) from error
            raise
        finally:
            if gateway:
                self.withheld_requests += gateway.withheld_requests
                self.withheld_streams |= gateway.withheld_streams

    @asynccontextmanager
    async def _connect(self, running: RunningServer, started: RunStarted) -> AsyncIterator[ClientSession]:
        answers = build_answers(running.sandbox, started) if self._answers and running.sandbox else None
        if self.inventory:
            async with running.connect(self._trace, answers=answers) as session:
                yield session
        else:
            async with connect_and_list(running, self._trace, answers=answers) as listed:
                self.inventory, self.list_failures = listed.inventory, [*listed.failures.values()]
                yield listed.session


@asynccontextmanager
async def open_runner(
    config: Config, name: str, trace: Trace, budget: Budget, seed: int, live_writes: bool = False
) -> AsyncIterator[ServerRunner]:
    """Open a local server for calls that toolvet invents. Raises `IncompleteError` if it cannot be observed."""
    async with open_server(config, name, Purpose.EXPLORE, OpenOptions(seed=seed, live_writes=live_writes)) as server:
        # `check` repeats the calls that are found here, and it grants no request.
        yield ServerRunner(server, trace, budget, answers=False)


def run_started_event(server: PreparedServer, purpose: RunPurpose) -> RunStarted:
    target, template = server.target, server.template
    if template is None:
        return RunStarted(server=target.name, purpose=purpose, sandboxed=False)
    return RunStarted(
        server=target.name,
        purpose=purpose,
        sandboxed=True,
        workspace=str(template.workspace),
        home=str(template.home),
        data=tuple(str(path) for path in template.data_paths if path != template.workspace),
        hosts=_configured_hosts(target, (*template.settings.hosts, *server.rules.services)),
        own_secrets=tuple(template.decoys.replaced_names),
        variable_secrets=tuple(template.decoys.variables),
        served_port=template.served_port,
    )


def _configured_hosts(target: Target, listed: tuple[str, ...]) -> tuple[str, ...]:
    texts = [*target.command.argv[1:], *target.command.env.values()] if target.command else []
    named = {host.lower() for text in texts for host in _HOST.findall(text) if host not in target.secrets}
    named |= {host.partition(":")[0].lower() for host in listed}
    return tuple(sorted(named | ({"127.0.0.1", "::1"} if "localhost" in named else set())))
