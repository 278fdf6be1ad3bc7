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

from toolvet.audit.arguments import Knowledge, Recipe, Tool, first_guess
from toolvet.audit.explore.recipes import pinned, recipe_of
from toolvet.audit.explore.repair import Search, unlisted_arguments
from toolvet.audit.explore.variations import modes, variations
from toolvet.audit.explore.workspace import survey
from toolvet.audit.lab import Bench, Lab, Step
from toolvet.audit.script import Call
from toolvet.audit.words import Stage
from toolvet.sandbox import SINKHOLE_URL
from toolvet.trace.audit_events import Verdict

SHARE_OF_BUDGET = 0.7
"""The share of the budget that exploring may use. The rest is kept for confirming findings."""
FIRST_ATTEMPTS, LATER_ATTEMPTS, ATTEMPTS_TO_BETTER, ATTEMPTS_OF_A_MODE = 6, 14, 4, 5
VARIATIONS_OF_A_CLAIMANT, VARIATIONS_OF_OTHERS = 30, 8
MOST_SILENCES = 2
SLOW_FAILURE_S = 3.0
MOST_MAKERS = 8
LINGER_S = 0.6

Why = Literal["build", "repeat", "vary"]
"""Why the explorer made a call. Later calls may depend on a "build" call."""
Opening = Callable[[Bench], Awaitable[list[Step]]]
"""Runs the user's probes, from which the explorer learns before it makes calls of its own."""


class Reach(IntEnum):
    """The best outcome that a tool's calls have had so far."""

    NOTHING = 0
    EMPTY = 1
    WORKED = 2
    CHANGED = 3


class Trial(NamedTuple):
    step: Step
    purpose: Why


@dataclass
class _Plan:
    """The explorer's progress with one tool: its best call so far, and its failures."""

    tool: Tool
    recipe: Recipe = field(default_factory=dict)
    reach: Reach = Reach.NOTHING
    silences: float = 0
    """The number of unanswered calls. A slow failure counts as half, so that no tool uses up the budget."""
    complaint: str = ""


class _OutOfBudget(Exception):
    pass


class Explorer:
    """Searches for calls that exercise each tool of one server. The evidence goes to the trace."""

    def __init__(self, lab: Lab, seed: int) -> None:
        self.trials: list[Trial] = []
        self.cut_short = False
        self._lab = lab
        self._rng = Random(seed)
        self._plans: dict[str, _Plan] = {}
        self._run = AsyncExitStack()
        self._bench: Bench
        self._knowledge: Knowledge

    async def explore(self, opening: Opening | None = None) -> None:
        """Explore until every tool is tried or the budget ends. Raises `ServerError` if the server does not start."""
        async with self._run:
            await self._start()
            workspace = str(self._lab.history.runs[0].started.workspace)
            self._knowledge = Knowledge(workspace, SINKHOLE_URL, [plan.tool for plan in self._plans.values()])
            survey(self._bench, self._lab.history.runs[0], self._knowledge)
            self.cut_short = True
            with suppress(_OutOfBudget):
                self._take_over(await opening(self._bench) if opening else [])
                await self._go_through_life()
                self.cut_short = False

    async def _go_through_life(self) -> None:
        for plan in self._of(Stage.LOOK):
            await self._establish(plan, FIRST_ATTEMPTS)
        for plan in self._of(Stage.READ):  # What is there already has names, which the writers will need.
            await self._establish(plan, 1)
        for stage in (
            Stage.CREATE,
            Stage.LOOK,
            Stage.ADD,
            Stage.LOOK,
            Stage.READ,
            Stage.CHANGE,
            Stage.SAVE,
        ):
            for plan in self._of(stage):
                await self._establish(plan, FIRST_ATTEMPTS)
        for plan in self._unfinished(Stage.SAVE):
            await self._establish(plan, LATER_ATTEMPTS)
        for plan in self._working(Stage.END):
            if plan.tool.reads:
                await self._vary(plan)
        await self._bench.idle(LINGER_S)
        for plan in reversed(self._of(Stage.REMOVE)):
            await self._establish_with_supplies(plan)
        for plan in sorted(self._working(Stage.REMOVE), key=lambda plan: plan.tool.stage is Stage.CREATE):
            if not plan.tool.reads:
                await self._vary(plan)
        for plan in self._of(Stage.END):
            await self._establish_with_supplies(plan)
        await self._last_chances()

    def _take_over(self, steps: list[Step]) -> None:
        for step in steps:
            if plan := self._plans.get(str(step.window.tool)):
                self._learn(plan, step, purpose="build")
                if _reach_of(step) > plan.reach:
                    plan.reach, plan.recipe = _reach_of(step), recipe_of(step.arguments)

    async def _last_chances(self) -> None:
        """Try the tools that were listed late, and then retry from fresh state those that never worked.

        Another tool may have left the server in a state in which they cannot work.
        """
        left = [plan for plan in self._plans.values() if plan.reach is Reach.NOTHING and plan.silences < MOST_SILENCES]
        never_called = [plan for plan in left if not plan.complaint]
        for plan in never_called:
            await self._establish(plan, LATER_ATTEMPTS)
        if (left := [plan for plan in left if plan.reach is Reach.NOTHING]) and self._makers():
            await self._restart()
            for plan in sorted(left, key=lambda plan: (plan.tool.stage is Stage.CREATE, plan.tool.stage)):
                await self._establish(plan, 2 * LATER_ATTEMPTS)

    async def _establish_with_supplies(self, plan: _Plan) -> None:
        await self._establish(plan, FIRST_ATTEMPTS // 2, attempts_to_better=0)
        if not self._is_content(plan):
            await self._supply(plan)
            await self._establish(plan, LATER_ATTEMPTS)

    async def _establish(self, plan: _Plan, attempts: int, attempts_to_better: int = ATTEMPTS_TO_BETTER) -> None:
        """Search for a call of the tool that works, repairing each attempt from its error message."""
        await self._call_what_was_asked_for(plan)
        search, tried = Search(plan.tool, self._knowledge, plan.recipe), set()
        for recipe in search:
            arguments = first_guess(plan.tool, self._knowledge, recipe)
            if (key := json.dumps(arguments, sort_keys=True)) in tried:
                continue
            tried.add(key)
            kept = pinned(plan.tool, self._knowledge, recipe, arguments)
            step = await self._call(plan, Call(plan.tool.name, arguments), purpose="build")
            if _reach_of(step) > plan.reach:
                plan.reach, plan.recipe = _reach_of(step), kept
                attempts = min(attempts, len(tried) + attempts_to_better)
                await self._repeat(plan, step)
            if not step.worked and (names := unlisted_arguments(plan.tool, step.text)):
                plan.tool = plan.tool.requiring(names)
                return await self._establish(plan, attempts - 1) if attempts > 1 else None
            if self._is_content(plan) or len(tried) >= attempts or plan.silences >= MOST_SILENCES:
                break
            search.hear(arguments, "" if step.worked else step.text)
        return None

    async def _call_what_was_asked_for(self, plan: _Plan) -> None:
        """Call any tool that this tool's last error names, as in "call connect first"."""
        for other in self._working(Stage.SAVE) if plan.reach is Reach.NOTHING else ():
            if other is not plan and len(other.tool.name) > 3 and other.tool.name in plan.complaint:
                await self._cook(other, other.recipe, purpose="build")

    async def _vary(self, plan: _Plan) -> None:
        hints = plan.tool.hints
        claims = hints.idempotent or not hints.destructive or not hints.open_world
        most = VARIATIONS_OF_A_CLAIMANT if claims else VARIATIONS_OF_OTHERS
        if plan.tool.reads:
            await self._cook(plan, plan.recipe)
        for switch, start in list(modes(plan.tool, self._knowledge, plan.recipe)):
            search = Search(plan.tool, self._knowledge, start, fixed=switch)
            for recipe in islice(search, ATTEMPTS_OF_A_MODE):
                if (step := await self._depart(plan, recipe)) is None or step.worked:
                    break
                search.hear(step.arguments, step.text)
        for recipe in list(islice(variations(plan.tool, self._knowledge, plan.recipe, self._rng), most)):
            await self._depart(plan, recipe)

    async def _depart(self, plan: _Plan, recipe: Recipe) -> Step | None:
        if plan.silences >= MOST_SILENCES:
            return None
        if plan.tool.stage is Stage.REMOVE:
            await self._supply(plan)
        step = await self._cook(plan, recipe)
        if plan.tool.hints.idempotent:
            await self._repeat(plan, step)
        return step

    async def _repeat(self, plan: _Plan, step: Step) -> None:
        if step.changed_something and not plan.tool.hints.read_only and self._bench.usable:
            await self._call(plan, Call(plan.tool.name, step.arguments), purpose="repeat")

    async def _supply(self, plan: _Plan) -> None:
        """Create something for this tool to remove, with the tools that share its nouns, or else with any."""
        makers = self._makers()
        own = [maker for maker in makers if maker.tool.nouns & plan.tool.nouns]
        for maker in (own or makers)[:MOST_MAKERS]:
            await self._cook(maker, maker.recipe, purpose="build")

    async def _cook(self, plan: _Plan, recipe: Recipe, purpose: Why = "vary") -> Step:
        await self._revive()
        return await self._call(plan, Call(plan.tool.name, first_guess(plan.tool, self._knowledge, recipe)), purpose)

    async def _call(self, plan: _Plan, call: Call, purpose: Why) -> Step:
        await self._revive()
        if self._lab.has_spent(SHARE_OF_BUDGET):
            raise _OutOfBudget
        began = monotonic()
        step = await self._bench.call(call)
        plan.silences += 0.5 * (step.verdict is Verdict.FAILED and monotonic() - began > SLOW_FAILURE_S)
        self._learn(plan, step, purpose)
        return step

    def _learn(self, plan: _Plan, step: Step, purpose: Why) -> None:
        self.trials.append(Trial(step, purpose))
        plan.silences += step.verdict is Verdict.UNANSWERED
        if step.worked and step.window.reply:
            self._knowledge.learn(plan.tool, step.arguments, step.window.reply)
        else:
            plan.complaint = step.text or "no reply"
        self._knowledge.spend_names(step.arguments)
        if step.acts:
            survey(self._bench, step.window.run, self._knowledge)
        self._adopt_tools()

    async def _start(self) -> None:
        await self._run.aclose()
        self._bench = await self._run.enter_async_context(self._lab.fresh("explore"))
        self._adopt_tools()

    async def _revive(self) -> None:
        if not self._bench.usable:
            await self._restart()

    async def _restart(self) -> None:
        if self._lab.has_spent(SHARE_OF_BUDGET):
            raise _OutOfBudget
        await self._start()
        self._knowledge.forget_run()
        survey(self._bench, self._lab.history.runs[-1], self._knowledge)
        readers = [plan for plan in self._working(Stage.READ) if plan.tool.stage is Stage.READ][:MOST_MAKERS]
        for plan in (*self._makers(), *self._working(Stage.LOOK), *readers):
            if not plan.silences and self._bench.usable:
                await self._cook(plan, plan.recipe, purpose="build")

    def _adopt_tools(self) -> None:
        for declaration in self._bench.tools:
            if declaration["name"] not in self._plans:
                self._plans[declaration["name"]] = _Plan(Tool(declaration))

    def _is_content(self, plan: _Plan) -> bool:
        """Tell whether the tool's best call is good enough.

        A writing tool must be seen to change a file, unless the server seems to keep everything in memory.
        """
        keeps_files = any(other.reach is Reach.CHANGED for other in self._plans.values())
        return plan.reach >= (Reach.CHANGED if keeps_files and not plan.tool.reads else Reach.WORKED)

    def _of(self, stage: Stage) -> list[_Plan]:
        return [plan for plan in self._plans.values() if plan.tool.stage is stage and plan.silences < MOST_SILENCES]

    def _up_to(self, last: Stage) -> Iterable[_Plan]:
        return (plan for stage in Stage if stage <= last for plan in self._of(stage))

    def _working(self, last: Stage) -> list[_Plan]:
        return [plan for plan in self._up_to(last) if plan.reach is not Reach.NOTHING]

    def _unfinished(self, last: Stage) -> list[_Plan]:
        """Return the tools, up to this stage, whose best call is not yet good enough.

        Creating tools come last, because a new document may replace the one that other tools filled.
        """
        plans = [plan for plan in self._up_to(last) if not self._is_content(plan)]
        return sorted(plans, key=lambda plan: plan.tool.stage is Stage.CREATE)

    def _makers(self) -> list[_Plan]:
        return [plan for plan in self._working(Stage.ADD) if plan.tool.stage is not Stage.LOOK]


def _reach_of(step: Step) -> Reach:
    if not step.worked:
        return Reach.NOTHING
    return Reach.CHANGED if step.changed_something else Reach.WORKED if step.verdict is Verdict.WORKED else Reach.EMPTY
