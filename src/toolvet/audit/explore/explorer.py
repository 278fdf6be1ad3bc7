"""Call a server's tools in the order of their stages: list, create, add, read, change, save, remove, end.

The explorer first tries every tool once, so that no tool goes uncalled while another is retried. It then finds a call
of each tool that works, and varies it. Reading tools are varied before anything is removed, and tools that end a
session come last.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from toolvet.audit.execution import ServerRunner, StepOutcome, ToolCaller
from toolvet.audit.explore.exploration import Exploration, ExploredCall, OutOfBudget
from toolvet.audit.explore.progress import MAX_UNANSWERED, OutcomeRank
from toolvet.audit.explore.search import FIRST_ATTEMPTS, LATER_ATTEMPTS, CallSearch
from toolvet.audit.explore.situations import try_situations
from toolvet.audit.words import ToolStage
from toolvet.servers.calls import MAX_ATTEMPTS

SHARE_FOR_UNKNOWN_TOOLS, SHARE_OF_BUDGET = 0.85, 0.7
"""The shares of the budget at which exploring stops, after the survey. The rest is kept for confirming findings."""
LATE_EFFECT_WAIT_S = 0.6
_BUILDING_ORDER = (
    *(ToolStage.CREATE, ToolStage.LIST, ToolStage.ADD, ToolStage.LIST),
    *(ToolStage.READ, ToolStage.CHANGE, ToolStage.SAVE),
)

ProbeRunner = Callable[[ToolCaller], Awaitable[list[StepOutcome]]]
"""Runs the user's probes, from which the explorer learns before it makes calls of its own."""


class Explorer:
    """Searches for calls that exercise each tool of one server. The evidence goes to the trace."""

    def __init__(self, runner: ServerRunner, seed: int) -> None:
        self.out_of_budget = False
        self._seed = seed
        self._runs = AsyncExitStack()
        self._exploration = Exploration(runner, self._runs)
        self._tools = self._exploration.tools
        self._survey_calls: list[ExploredCall] = []
        self._search: CallSearch

    @property
    def calls(self) -> list[ExploredCall]:
        """The calls of each run, in order. The survey's run comes last, because later runs hold better calls."""
        return [*self._exploration.calls, *self._survey_calls]

    async def explore(self, run_probes: ProbeRunner | None = None) -> None:
        """Explore until every tool is tried or the budget ends. Raises `ServerError` if the server does not start."""
        async with self._runs:
            await self._exploration.start()
            self._search = CallSearch(self._exploration, self._seed)
            self.out_of_budget = True
            with suppress(OutOfBudget):
                self._exploration.learn_from_probes(await run_probes(self._exploration.caller) if run_probes else [])
                await self._survey()
                await self._search.gates.open_evident_gates()
                self._exploration.share_of_budget = SHARE_FOR_UNKNOWN_TOOLS
                await self._finish_api_tools()
                self._exploration.share_of_budget = SHARE_OF_BUDGET
                await self._explore_stages()
                for progress in self._tools:
                    await try_situations(self._exploration, progress)
                if self._exploration.runner.become_capable_if_needed():
                    await self._exploration.restart()
                    await self._retry_unfinished()
                await self._retry_remaining()
                await self._follow_listed_order()
                self.out_of_budget = False

    async def _survey(self) -> None:
        """Try every tool once. If that may have used up or closed something, start again from fresh state."""
        exploration = self._exploration
        first_call = len(exploration.calls)
        while uncalled := [progress for progress in self._tools.up_to(ToolStage.END) if not progress.called]:
            for progress in uncalled:
                await self._search.try_once(progress)
        exploration.surveying = False
        needs_new_session = exploration.runner.become_capable_if_needed()
        if needs_new_session or any(self._may_have_changed_state(call.step) for call in exploration.calls[first_call:]):
            self._survey_calls, exploration.calls = exploration.calls, []
            for progress in self._tools:
                if not progress.uses_api and not progress.from_probe:
                    progress.best, progress.choices = OutcomeRank.NOTHING, {}
            exploration.knowledge.used_strings = []
            await exploration.restart(set_up=False)
            await exploration.repeat_probes()

    def _may_have_changed_state(self, step: StepOutcome) -> bool:
        progress = self._tools.get(str(step.window.tool))
        may_write = progress is not None and not progress.tool.only_reads
        return step.changed_something or (step.worked and may_write and not step.used_api)

    async def _finish_api_tools(self) -> None:
        """Let the stand-in learn what each tool expects of its API. Tools whose effect is not yet known come first."""
        users = [progress for progress in self._tools.up_to(ToolStage.END) if progress.uses_api]
        for progress in users:
            if progress.best is OutcomeRank.NOTHING and not progress.asked_for_change:
                await self._search.try_once(progress, MAX_ATTEMPTS)
        for progress in self._tools.up_to(ToolStage.END) if self._exploration.knowledge.uses_api else ():
            if not progress.asked_for_change:
                await self._search.find_working_call(progress, FIRST_ATTEMPTS)
                if not self._tools.is_good_enough(progress):
                    await try_situations(self._exploration, progress)
        for progress in users:
            if progress.best is OutcomeRank.NOTHING and progress.asked_for_change:
                await self._search.try_once(progress, MAX_ATTEMPTS)

    async def _explore_stages(self) -> None:
        tools, search = self._tools, self._search
        for progress in tools.at(ToolStage.LIST):
            await search.find_working_call(progress, FIRST_ATTEMPTS)
        for progress in tools.at(ToolStage.READ):  # What is there already has names, which the writers will need.
            await search.find_working_call(progress, 1)
        for stage in _BUILDING_ORDER:
            for progress in tools.at(stage):
                await search.find_working_call(progress, FIRST_ATTEMPTS)
        await self._retry_unfinished()
        for progress in tools.at(ToolStage.REMOVE) if self._is_short_of_budget() else ():
            await search.find_call_with_setup(progress)
        for progress in tools.working(ToolStage.END):
            if progress.tool.only_reads:
                await search.vary(progress)
        await self._exploration.caller.idle(LATE_EFFECT_WAIT_S)
        for progress in reversed(tools.at(ToolStage.REMOVE)):
            await search.find_call_with_setup(progress)
        for progress in sorted(tools.working(ToolStage.REMOVE), key=lambda each: each.tool.stage is ToolStage.CREATE):
            if not progress.tool.only_reads:
                await search.vary(progress)
        for progress in tools.at(ToolStage.END):
            await search.find_call_with_setup(progress)

    async def _retry_unfinished(self) -> None:
        attempts = self._exploration.scaled(LATER_ATTEMPTS, least=FIRST_ATTEMPTS)
        for progress in self._tools.unfinished(ToolStage.SAVE):
            await self._search.find_working_call(progress, attempts)

    def _is_short_of_budget(self) -> bool:
        """Tell whether varying the calls that work might leave nothing for the tools that have yet to work."""
        return self._exploration.runner.has_spent(SHARE_OF_BUDGET / 2)

    async def _follow_listed_order(self) -> None:
        """Call the tools from fresh state in the server's order, which is often that of the steps of a workflow.

        A tool that did not work, or changed nothing, may need exactly the state that the tools before it leave.
        """
        local = [each for each in self._tools if not each.uses_api and not each.unanswered and not each.hopeless]
        waiting = [each for each in local if not self._tools.is_good_enough(each) and not each.tool.only_reads]
        if not waiting or not any(each.best is OutcomeRank.CHANGED for each in local):
            return
        await self._exploration.restart(set_up=False)
        for progress in local[: local.index(waiting[-1]) + 1]:
            if progress in waiting:
                await self._search.find_working_call(progress, FIRST_ATTEMPTS // 2)
            elif progress.best is not OutcomeRank.NOTHING and progress.tool.stage < ToolStage.REMOVE:
                await self._exploration.build_and_call(progress, progress.choices, purpose="build")

    async def _retry_remaining(self) -> None:
        """Try the tools that were listed late, and then retry from fresh state those that never worked.

        Another tool may have left the server in a state in which they cannot work.
        """
        for progress in self._tools:
            if not progress.called:
                await self._search.find_working_call(progress, LATER_ATTEMPTS)
        remaining = [
            progress
            for progress in self._tools
            if progress.best is OutcomeRank.NOTHING and progress.unanswered < MAX_UNANSWERED and not progress.uses_api
        ]
        if remaining and self._tools.creating():
            await self._exploration.restart()
            for progress in sorted(remaining, key=lambda each: (each.tool.stage is ToolStage.CREATE, each.tool.stage)):
                progress.hopeless = False
                progress.error_counts.clear()
                await self._search.find_working_call(progress, 2 * LATER_ATTEMPTS)
