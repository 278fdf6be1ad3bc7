"""Make the explorer's calls: keep a server running, stay within the budget, and learn from each outcome."""

from contextlib import AsyncExitStack
from typing import Literal, NamedTuple

from toolvet.audit.arguments import ArgumentChoices, ServerKnowledge, build_arguments, fresh_values
from toolvet.audit.arguments.labelled_values import values_in_reply
from toolvet.audit.execution import ServerRunner, StepOutcome, ToolCaller
from toolvet.audit.execution.tool_caller import CALL_TIMEOUT_S
from toolvet.audit.explore.choices import exact_choices
from toolvet.audit.explore.progress import MAX_SAME_ERROR, OutcomeRank, ProgressTable, ToolProgress
from toolvet.audit.explore.repair import normalise_error
from toolvet.audit.explore.workspace import scan_workspace
from toolvet.audit.script import ScriptCall, build_script, resolve_references
from toolvet.audit.words import ToolStage
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.sensor_events import OperationRequested
from toolvet.core.wire import Json
from toolvet.servers.calls import MAX_ATTEMPTS
from toolvet.servers.standins import SAMPLE_URL

SLOW_FAILURE_S = 3.0
MIN_WAIT_S = 5
MAX_SETUP_TOOLS = 8
MIN_SHARES = 10
"""A tool's failures may take its share of the budget's seconds, and never more than one of this many shares."""
USUAL_TOOL_COUNT = 60
"""A server with more tools than this gets fewer retries and variations of each, so that its audit stays short."""

CallPurpose = Literal["build", "repeat", "vary"]
"""Why the explorer made a call. Later calls may depend on a "build" call."""


class ExploredCall(NamedTuple):
    step: StepOutcome
    purpose: CallPurpose


class OutOfBudget(Exception):
    pass


class Exploration:
    """The state of exploring one server: its present run, the calls so far, and what they have shown."""

    caller: ToolCaller
    knowledge: ServerKnowledge

    def __init__(self, runner: ServerRunner, runs: AsyncExitStack) -> None:
        self.runner = runner
        self.tools = ProgressTable()
        self.calls: list[ExploredCall] = []
        self.surveying = True
        """Whether some tools have yet to be tried once. Until then no call is repeated, for any reason."""
        self.share_of_budget = 1.0
        """How much of the budget the present phase may use."""
        self._gates: list[ToolProgress] = []
        self._gate_by_error: dict[str, ToolProgress] = {}
        self._runs = runs
        self._max_wait_s = min(CALL_TIMEOUT_S, max(runner.budget.seconds / 12, MIN_WAIT_S))
        self._probes: list[ScriptCall] = []

    async def start(self) -> None:
        """Start the first run. Raises `ServerError` if the server does not start."""
        await self._start_run()
        run = self.runner.history.runs[-1]
        self.knowledge = ServerKnowledge(str(run.started.workspace), SAMPLE_URL, [each.tool for each in self.tools])
        scan_workspace(self.caller, run, self.knowledge)

    def learn_from_probes(self, steps: list[StepOutcome]) -> None:
        self._probes = build_script(step.window for step in steps if step.worked)
        for step in steps:
            if progress := self.tools.get(str(step.window.tool)):
                self._learn(progress, step, purpose="build")
                if OutcomeRank.of(step) > progress.best:
                    progress.best, progress.choices = OutcomeRank.of(step), exact_choices(step.arguments)
                    progress.from_probe = True

    def scaled(self, usual: int, least: int) -> int:
        """Return how often something may be tried for each tool, given how often it is for a server of usual size."""
        return usual if len(self.tools) <= USUAL_TOOL_COUNT else max(least, min(usual, 400 // len(self.tools)))

    def add_gate(self, gate: ToolProgress, error: str | None = None) -> None:
        """Call this tool after each restart, and whenever a call gets the normalised error that it ends."""
        if error:
            self._gate_by_error[error] = gate
        if not gate.is_gate and not gate.tool.only_reads:
            gate.is_gate = True
            self._gates.append(gate)
            self.runner.gate_names.add(gate.tool.name)
            self._note_selected_folder(gate)
        for progress in self.tools:  # What failed before says nothing about what can work now.
            if progress.error_counts.pop(error or "", 0):
                progress.hopeless = False

    async def open_gates(self) -> None:
        for gate in self._gates:
            if self.caller.usable:
                await self._send(gate, build_arguments(gate.tool, self.knowledge, gate.choices), "build", 1)

    async def build_and_call(
        self, progress: ToolProgress, choices: ArgumentChoices, purpose: CallPurpose = "vary", attempts: int = 1
    ) -> StepOutcome:
        await self._restart_if_unusable()
        return await self.call(progress, build_arguments(progress.tool, self.knowledge, choices), purpose, attempts)

    async def call(
        self, progress: ToolProgress, arguments: Json, purpose: CallPurpose, attempts: int = MAX_ATTEMPTS
    ) -> StepOutcome:
        """Make a call with fresh values, and make it again if a gate had closed. Raises `OutOfBudget`."""
        await self._restart_if_unusable()
        if purpose != "repeat" and not self.surveying and not progress.uses_api and not progress.from_probe:
            arguments = await self._with_fresh_values(progress, arguments)
        step = await self._send(progress, arguments, purpose, attempts)
        gate = None if step.worked else self._gate_by_error.get(normalise_error(step.error, arguments))
        if gate and gate is not progress and self.caller.usable:
            await self._send(gate, build_arguments(gate.tool, self.knowledge, gate.choices), "build", 1)
            return await self._send(progress, arguments, purpose, attempts) if self.caller.usable else step
        return step

    async def _with_fresh_values(self, progress: ToolProgress, arguments: Json) -> Json:
        slots = fresh_values.fresh_slots(progress.tool, arguments, was_stale=progress.was_stale)
        if not slots or not (supplier := self.tools.supplier_of(slots, progress)):
            return arguments
        usual = build_arguments(supplier.tool, self.knowledge, supplier.choices)
        about_subject = fresh_values.about_same_subject(supplier.tool, usual, progress.tool, arguments)
        step = await self._send(supplier, about_subject, "build", 1)
        await self._restart_if_unusable()
        supplied = values_in_reply(step.window.reply, frozenset()) if step.worked and step.window.reply else []
        return fresh_values.with_fresh_values(arguments, slots, supplied)

    async def _send(self, progress: ToolProgress, arguments: Json, purpose: CallPurpose, attempts: int) -> StepOutcome:
        """Make a call, up to `attempts` times if it fails on a made-up answer."""
        self._require_budget()
        attempts = min(attempts, self.runner.budget.calls - self.runner.spent.calls)
        step = await self.caller.call(ScriptCall(progress.tool.name, arguments), self._max_wait_s, attempts=attempts)
        is_slow = step.record is not None and step.record.seconds > SLOW_FAILURE_S
        progress.unanswered += 0.5 * (step.verdict is CallVerdict.FAILED and is_slow)
        self._learn(progress, step, purpose)
        if step.verdict is CallVerdict.UNANSWERED:  # More tools may hang, and each uncalled one needs its turn.
            uncalled = sum(not each.called for each in self.tools)
            share_s = (self.runner.budget.seconds - self.runner.spent.seconds) / max(uncalled, 1)
            self._max_wait_s = min(self._max_wait_s, max(share_s, MIN_WAIT_S))
        return step

    async def restart(self, *, set_up: bool = True) -> None:
        """Start again from fresh state. Gates are called again, and with `set_up` what creates and lists data too."""
        self._require_budget()
        await self._start_run()
        self.knowledge.forget_run()
        scan_workspace(self.caller, self.runner.history.runs[-1], self.knowledge)
        await self.open_gates()
        readers = [each for each in self.tools.working(ToolStage.READ) if each.tool.stage is ToolStage.READ]
        for progress in (*self.tools.creating(), *self.tools.working(ToolStage.LIST), *readers[:MAX_SETUP_TOOLS]):
            if (
                set_up
                and not progress.is_gate
                and not progress.unanswered
                and not progress.uses_api
                and self.caller.usable
            ):
                await self.build_and_call(progress, progress.choices, purpose="build")

    async def repeat_probes(self) -> None:
        """Make the calls of the user's probes again, since they may set up what the other tools need."""
        replies: list[str] = []
        for tool, arguments in self._probes:
            progress = self.tools.get(tool)
            step = progress and await self.call(progress, resolve_references(arguments, replies), purpose="build")
            replies.append(step.text if step else "")

    def _learn(self, progress: ToolProgress, step: StepOutcome, purpose: CallPurpose) -> None:
        self.calls.append(ExploredCall(step, purpose))
        patience_s = self.runner.budget.seconds / max(len(self.tools), MIN_SHARES)
        progress.record(step, self.scaled(MAX_SAME_ERROR, least=6), patience_s)
        self.knowledge.uses_api |= step.used_api and not step.changed_something and 2 * self._api_share() > 1
        if step.worked and step.window.reply:
            self.knowledge.learn(progress.tool, step.arguments, step.window.reply, invented=step.used_api)
            if not step.used_api:
                progress.reply_labels |= {each.label for each in values_in_reply(step.window.reply, frozenset())}
        self.knowledge.advance_fresh_name(step.arguments)
        if any(action.writes for action in step.actions) or (
            step.window.events_of(OperationRequested) and not step.used_api
        ):
            scan_workspace(self.caller, step.window.run, self.knowledge)
        self.tools.add_new(self.caller.tools)

    def _note_selected_folder(self, gate: ToolProgress) -> None:
        given = build_arguments(gate.tool, self.knowledge, gate.choices).values()
        if folder := next((value for value in given if value in self.knowledge.folders), None):
            self.knowledge.selected_folder = folder
            self.knowledge.roots.insert(0, folder)

    def _api_share(self) -> float:
        called = [each for each in self.tools if each.called]
        return sum(each.uses_api for each in called) / len(called)

    def _require_budget(self) -> None:
        if self.runner.has_spent(self.share_of_budget):
            raise OutOfBudget

    async def _start_run(self) -> None:
        await self._runs.aclose()
        self.caller = await self._runs.enter_async_context(self.runner.start_run("explore"))
        self.tools.add_new(self.caller.tools)

    async def _restart_if_unusable(self) -> None:
        if not self.caller.usable:
            await self.restart(set_up=not self.surveying)
