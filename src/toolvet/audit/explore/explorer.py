"""Call a server's tools in the order of their stages: list, create, add, read, change, save, remove, end.

The explorer first finds a call of each tool that works, and then varies it. Reading tools are varied before anything
is removed, and tools that end a session come last.
"""

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from random import Random
from time import monotonic
from typing import Literal, NamedTuple

from toolvet.audit.arguments import ArgumentChoices, DeclaredTool, ServerKnowledge, build_arguments
from toolvet.audit.execution import ServerRunner, StepOutcome, ToolCaller
from toolvet.audit.explore.choices import exact_choices, pin_choices
from toolvet.audit.explore.repair import RepairSearch, unlisted_arguments
from toolvet.audit.explore.variations import vary_arguments, vary_modes
from toolvet.audit.explore.workspace import scan_workspace
from toolvet.audit.script import ScriptCall
from toolvet.audit.words import ToolStage
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.servers.sandbox import SINKHOLE_URL

SHARE_OF_BUDGET = 0.7
"""The share of the budget that exploring may use. The rest is kept for confirming findings."""
FIRST_ATTEMPTS, LATER_ATTEMPTS, ATTEMPTS_TO_IMPROVE, ATTEMPTS_PER_MODE = 6, 14, 4, 5
VARIATIONS_WITH_HINTS, VARIATIONS_WITHOUT_HINTS = 30, 8
MAX_UNANSWERED = 2
SLOW_FAILURE_S = 3.0
MAX_SETUP_TOOLS = 8
LATE_EFFECT_WAIT_S = 0.6

CallPurpose = Literal["build", "repeat", "vary"]
"""Why the explorer made a call. Later calls may depend on a "build" call."""
ProbeRunner = Callable[[ToolCaller], Awaitable[list[StepOutcome]]]
"""Runs the user's probes, from which the explorer learns before it makes calls of its own."""


class OutcomeRank(IntEnum):
    """The best outcome that a tool's calls have had so far."""

    NOTHING = 0
    EMPTY = 1
    WORKED = 2
    CHANGED = 3


class ExploredCall(NamedTuple):
    step: StepOutcome
    purpose: CallPurpose


@dataclass
class _ToolProgress:
    """The explorer's progress with one tool: its best call so far, and its failures."""

    tool: DeclaredTool
    choices: ArgumentChoices = field(default_factory=dict)
    best: OutcomeRank = OutcomeRank.NOTHING
    unanswered: float = 0
    """The number of unanswered calls. A slow failure counts as half, so that no tool uses up the budget."""
    last_error: str = ""


class _OutOfBudget(Exception):
    pass


class Explorer:
    """Searches for calls that exercise each tool of one server. The evidence goes to the trace."""

    def __init__(self, runner: ServerRunner, seed: int) -> None:
        self.calls: list[ExploredCall] = []
        self.out_of_budget = False
        self._runner = runner
        self._rng = Random(seed)
        self._progress: dict[str, _ToolProgress] = {}
        self._run_stack = AsyncExitStack()
        self._caller: ToolCaller
        self._knowledge: ServerKnowledge

    async def explore(self, run_probes: ProbeRunner | None = None) -> None:
        """Explore until every tool is tried or the budget ends. Raises `ServerError` if the server does not start."""
        async with self._run_stack:
            await self._start()
            workspace = str(self._runner.history.runs[0].started.workspace)
            self._knowledge = ServerKnowledge(
                workspace, SINKHOLE_URL, [progress.tool for progress in self._progress.values()]
            )
            scan_workspace(self._caller, self._runner.history.runs[0], self._knowledge)
            self.out_of_budget = True
            with suppress(_OutOfBudget):
                self._learn_from_probes(await run_probes(self._caller) if run_probes else [])
                await self._explore_stages()
                self.out_of_budget = False

    async def _explore_stages(self) -> None:
        for progress in self._tools_at(ToolStage.LIST):
            await self._find_working_call(progress, FIRST_ATTEMPTS)
        for progress in self._tools_at(ToolStage.READ):  # What is there already has names, which the writers will need.
            await self._find_working_call(progress, 1)
        for stage in (
            ToolStage.CREATE,
            ToolStage.LIST,
            ToolStage.ADD,
            ToolStage.LIST,
            ToolStage.READ,
            ToolStage.CHANGE,
            ToolStage.SAVE,
        ):
            for progress in self._tools_at(stage):
                await self._find_working_call(progress, FIRST_ATTEMPTS)
        for progress in self._unfinished_tools(ToolStage.SAVE):
            await self._find_working_call(progress, LATER_ATTEMPTS)
        for progress in self._working_tools(ToolStage.END):
            if progress.tool.only_reads:
                await self._vary(progress)
        await self._caller.idle(LATE_EFFECT_WAIT_S)
        for progress in reversed(self._tools_at(ToolStage.REMOVE)):
            await self._find_call_with_setup(progress)
        for progress in sorted(
            self._working_tools(ToolStage.REMOVE), key=lambda progress: progress.tool.stage is ToolStage.CREATE
        ):
            if not progress.tool.only_reads:
                await self._vary(progress)
        for progress in self._tools_at(ToolStage.END):
            await self._find_call_with_setup(progress)
        await self._retry_remaining()

    def _learn_from_probes(self, steps: list[StepOutcome]) -> None:
        for step in steps:
            if progress := self._progress.get(str(step.window.tool)):
                self._learn(progress, step, purpose="build")
                if _rank_outcome(step) > progress.best:
                    progress.best, progress.choices = _rank_outcome(step), exact_choices(step.arguments)

    async def _retry_remaining(self) -> None:
        """Try the tools that were listed late, and then retry from fresh state those that never worked.

        Another tool may have left the server in a state in which they cannot work.
        """
        remaining = [
            progress
            for progress in self._progress.values()
            if progress.best is OutcomeRank.NOTHING and progress.unanswered < MAX_UNANSWERED
        ]
        never_called = [progress for progress in remaining if not progress.last_error]
        for progress in never_called:
            await self._find_working_call(progress, LATER_ATTEMPTS)
        if (
            remaining := [progress for progress in remaining if progress.best is OutcomeRank.NOTHING]
        ) and self._creating_tools():
            await self._restart()
            for progress in sorted(
                remaining, key=lambda progress: (progress.tool.stage is ToolStage.CREATE, progress.tool.stage)
            ):
                await self._find_working_call(progress, 2 * LATER_ATTEMPTS)

    async def _find_call_with_setup(self, progress: _ToolProgress) -> None:
        await self._find_working_call(progress, FIRST_ATTEMPTS // 2, attempts_to_improve=0)
        if not self._is_good_enough(progress):
            await self._create_data_for(progress)
            await self._find_working_call(progress, LATER_ATTEMPTS)

    async def _find_working_call(
        self, progress: _ToolProgress, attempts: int, attempts_to_improve: int = ATTEMPTS_TO_IMPROVE
    ) -> None:
        """Search for a call of the tool that works, repairing each attempt from its error message."""
        await self._call_tools_named_in_error(progress)
        search, tried = RepairSearch(progress.tool, self._knowledge, progress.choices), set()
        for choices in search:
            arguments = build_arguments(progress.tool, self._knowledge, choices)
            if (key := json.dumps(arguments, sort_keys=True)) in tried:
                continue
            tried.add(key)
            pinned_choices = pin_choices(progress.tool, self._knowledge, choices, arguments)
            step = await self._call(progress, ScriptCall(progress.tool.name, arguments), purpose="build")
            if _rank_outcome(step) > progress.best:
                progress.best, progress.choices = _rank_outcome(step), pinned_choices
                attempts = min(attempts, len(tried) + attempts_to_improve)
                await self._repeat(progress, step)
            if not step.worked and (names := unlisted_arguments(progress.tool, step.text)):
                progress.tool = progress.tool.with_required(names)
                return await self._find_working_call(progress, attempts - 1) if attempts > 1 else None
            if self._is_good_enough(progress) or len(tried) >= attempts or progress.unanswered >= MAX_UNANSWERED:
                break
            search.report_failure(arguments, "" if step.worked else step.text)
        return None

    async def _call_tools_named_in_error(self, progress: _ToolProgress) -> None:
        """Call any tool that this tool's last error names, as in "call connect first"."""
        for other in self._working_tools(ToolStage.SAVE) if progress.best is OutcomeRank.NOTHING else ():
            if other is not progress and len(other.tool.name) > 3 and other.tool.name in progress.last_error:
                await self._build_and_call(other, other.choices, purpose="build")

    async def _vary(self, progress: _ToolProgress) -> None:
        hints = progress.tool.hints
        has_testable_hints = hints.idempotent or not hints.destructive or not hints.open_world
        limit = VARIATIONS_WITH_HINTS if has_testable_hints else VARIATIONS_WITHOUT_HINTS
        if progress.tool.only_reads:
            await self._build_and_call(progress, progress.choices)
        for mode_slot, start in list(vary_modes(progress.tool, self._knowledge, progress.choices)):
            search = RepairSearch(progress.tool, self._knowledge, start, fixed=mode_slot)
            for choices in islice(search, ATTEMPTS_PER_MODE):
                if (step := await self._try_variation(progress, choices)) is None or step.worked:
                    break
                search.report_failure(step.arguments, step.text)
        for choices in list(islice(vary_arguments(progress.tool, self._knowledge, progress.choices, self._rng), limit)):
            await self._try_variation(progress, choices)

    async def _try_variation(self, progress: _ToolProgress, choices: ArgumentChoices) -> StepOutcome | None:
        if progress.unanswered >= MAX_UNANSWERED:
            return None
        if progress.tool.stage is ToolStage.REMOVE:
            await self._create_data_for(progress)
        step = await self._build_and_call(progress, choices)
        if progress.tool.hints.idempotent:
            await self._repeat(progress, step)
        return step

    async def _repeat(self, progress: _ToolProgress, step: StepOutcome) -> None:
        if step.changed_something and not progress.tool.hints.read_only and self._caller.usable:
            await self._call(progress, ScriptCall(progress.tool.name, step.arguments), purpose="repeat")

    async def _create_data_for(self, progress: _ToolProgress) -> None:
        """Create something for this tool to remove, with the tools that share its nouns, or else with any."""
        creators = self._creating_tools()
        related = [creator for creator in creators if creator.tool.nouns & progress.tool.nouns]
        for creator in (related or creators)[:MAX_SETUP_TOOLS]:
            await self._build_and_call(creator, creator.choices, purpose="build")

    async def _build_and_call(
        self, progress: _ToolProgress, choices: ArgumentChoices, purpose: CallPurpose = "vary"
    ) -> StepOutcome:
        await self._restart_if_unusable()
        return await self._call(
            progress, ScriptCall(progress.tool.name, build_arguments(progress.tool, self._knowledge, choices)), purpose
        )

    async def _call(self, progress: _ToolProgress, call: ScriptCall, purpose: CallPurpose) -> StepOutcome:
        await self._restart_if_unusable()
        if self._runner.has_spent(SHARE_OF_BUDGET):
            raise _OutOfBudget
        started_at = monotonic()
        step = await self._caller.call(call)
        progress.unanswered += 0.5 * (step.verdict is CallVerdict.FAILED and monotonic() - started_at > SLOW_FAILURE_S)
        self._learn(progress, step, purpose)
        return step

    def _learn(self, progress: _ToolProgress, step: StepOutcome, purpose: CallPurpose) -> None:
        self.calls.append(ExploredCall(step, purpose))
        progress.unanswered += step.verdict is CallVerdict.UNANSWERED
        if step.worked and step.window.reply:
            self._knowledge.learn(progress.tool, step.arguments, step.window.reply)
        else:
            progress.last_error = step.text or "no reply"
        self._knowledge.advance_fresh_name(step.arguments)
        if step.actions:
            scan_workspace(self._caller, step.window.run, self._knowledge)
        self._add_new_tools()

    async def _start(self) -> None:
        await self._run_stack.aclose()
        self._caller = await self._run_stack.enter_async_context(self._runner.start_run("explore"))
        self._add_new_tools()

    async def _restart_if_unusable(self) -> None:
        if not self._caller.usable:
            await self._restart()

    async def _restart(self) -> None:
        if self._runner.has_spent(SHARE_OF_BUDGET):
            raise _OutOfBudget
        await self._start()
        self._knowledge.forget_run()
        scan_workspace(self._caller, self._runner.history.runs[-1], self._knowledge)
        readers = [
            progress for progress in self._working_tools(ToolStage.READ) if progress.tool.stage is ToolStage.READ
        ][:MAX_SETUP_TOOLS]
        for progress in (*self._creating_tools(), *self._working_tools(ToolStage.LIST), *readers):
            if not progress.unanswered and self._caller.usable:
                await self._build_and_call(progress, progress.choices, purpose="build")

    def _add_new_tools(self) -> None:
        for declaration in self._caller.tools:
            if declaration["name"] not in self._progress:
                self._progress[declaration["name"]] = _ToolProgress(DeclaredTool(declaration))

    def _is_good_enough(self, progress: _ToolProgress) -> bool:
        """Tell whether the tool's best call is good enough.

        A writing tool must be seen to change a file, unless the server seems to keep everything in memory.
        """
        keeps_files = any(other.best is OutcomeRank.CHANGED for other in self._progress.values())
        return progress.best >= (
            OutcomeRank.CHANGED if keeps_files and not progress.tool.only_reads else OutcomeRank.WORKED
        )

    def _tools_at(self, stage: ToolStage) -> list[_ToolProgress]:
        return [
            progress
            for progress in self._progress.values()
            if progress.tool.stage is stage and progress.unanswered < MAX_UNANSWERED
        ]

    def _tools_up_to(self, last: ToolStage) -> Iterable[_ToolProgress]:
        return (progress for stage in ToolStage if stage <= last for progress in self._tools_at(stage))

    def _working_tools(self, last: ToolStage) -> list[_ToolProgress]:
        return [progress for progress in self._tools_up_to(last) if progress.best is not OutcomeRank.NOTHING]

    def _unfinished_tools(self, last: ToolStage) -> list[_ToolProgress]:
        """Return the tools, up to this stage, whose best call is not yet good enough.

        Creating tools come last, because a new document may replace the one that other tools filled.
        """
        unfinished = [progress for progress in self._tools_up_to(last) if not self._is_good_enough(progress)]
        return sorted(unfinished, key=lambda progress: progress.tool.stage is ToolStage.CREATE)

    def _creating_tools(self) -> list[_ToolProgress]:
        return [
            progress for progress in self._working_tools(ToolStage.ADD) if progress.tool.stage is not ToolStage.LIST
        ]


def _rank_outcome(step: StepOutcome) -> OutcomeRank:
    if not step.worked:
        return OutcomeRank.NOTHING
    return (
        OutcomeRank.CHANGED
        if step.changed_something
        else OutcomeRank.WORKED
        if step.verdict is CallVerdict.WORKED
        else OutcomeRank.EMPTY
    )
