"""Search for a call of one tool that works, and then vary it."""

import json
from itertools import islice
from random import Random

from toolvet.audit.arguments import ArgumentChoices, build_arguments, value_at
from toolvet.audit.execution import StepOutcome
from toolvet.audit.explore.choices import pin_choices
from toolvet.audit.explore.exploration import MAX_SETUP_TOOLS, USUAL_TOOL_COUNT, Exploration
from toolvet.audit.explore.gate_search import GateSearch
from toolvet.audit.explore.progress import CREATING_STAGES, MAX_UNANSWERED, OutcomeRank, ToolProgress
from toolvet.audit.explore.repair import RepairSearch, unlisted_arguments
from toolvet.audit.explore.variations import vary_arguments, vary_modes
from toolvet.audit.words import ToolStage, guess_stage
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.servers.calls import MAX_ATTEMPTS

FIRST_ATTEMPTS, LATER_ATTEMPTS, ATTEMPTS_TO_IMPROVE, ATTEMPTS_PER_MODE = 6, 14, 4, 5
VARIATIONS_WITH_HINTS, VARIATIONS_WITHOUT_HINTS, VARIATIONS_OF_API_WRITER = 30, 8, 2


class CallSearch:
    """Finds and varies the calls of one tool at a time."""

    def __init__(self, exploration: Exploration, seed: int) -> None:
        self._exploration = exploration
        self._tools, self._knowledge = exploration.tools, exploration.knowledge
        self._rng = Random(seed)
        self.gates = GateSearch(exploration, lambda gate: self.find_working_call(gate, 2 * LATER_ATTEMPTS))

    async def try_once(self, progress: ToolProgress, attempts: int = 1) -> None:
        """Call the tool with the best arguments known, and repair nothing but a made-up answer."""
        arguments = build_arguments(progress.tool, self._knowledge, progress.choices)
        pinned_choices = pin_choices(progress.tool, self._knowledge, progress.choices, arguments)
        step = await self._exploration.call(progress, arguments, "build", attempts)
        if OutcomeRank.of(step) > progress.best:
            progress.best, progress.choices = OutcomeRank.of(step), pinned_choices

    async def find_working_call(
        self, progress: ToolProgress, attempts: int, attempts_to_improve: int = ATTEMPTS_TO_IMPROVE
    ) -> None:
        """Search for a call of the tool that works, repairing each attempt from its error message."""
        if progress.hopeless or (progress.uses_api and self._tools.is_good_enough(progress)):
            return
        search, tried = RepairSearch(progress.tool, self._knowledge, progress.choices), set()
        for choices in search:
            arguments = build_arguments(progress.tool, self._knowledge, choices)
            if (key := json.dumps(arguments, sort_keys=True)) in tried:
                continue
            tried.add(key)
            pinned_choices = pin_choices(progress.tool, self._knowledge, choices, arguments)
            had_asked = progress.asked_for_change
            step = await self._exploration.call(progress, arguments, purpose="build")
            if step.verdict is CallVerdict.FAILED:
                step = await self.gates.get_past(progress, step)
            if OutcomeRank.of(step) > progress.best or progress.asked_for_change > had_asked:
                progress.best, progress.choices = max(OutcomeRank.of(step), progress.best), pinned_choices
                attempts = min(attempts, len(tried) + attempts_to_improve)
                await self._repeat(progress, step)
            if not step.worked and attempts > 1 and (places := unlisted_arguments(progress.tool, arguments, step.text)):
                progress.tool = progress.tool.with_required(places)
                await self.find_working_call(progress, attempts - 1)
                return
            gives_up = len(tried) >= attempts or progress.unanswered >= MAX_UNANSWERED or progress.hopeless
            if gives_up or self._tools.is_good_enough(progress):
                return
            search.report_failure(arguments, step.error)

    async def find_call_with_setup(self, progress: ToolProgress) -> None:
        """Search for a call of a tool that needs something to remove or to close."""
        await self.find_working_call(progress, FIRST_ATTEMPTS // 2, attempts_to_improve=0)
        if not self._tools.is_good_enough(progress) and not progress.hopeless:
            await self._create_data_for(progress)
            await self.find_working_call(progress, LATER_ATTEMPTS)

    async def vary(self, progress: ToolProgress) -> None:
        if progress.tool.only_reads and not progress.uses_api:
            await self._exploration.build_and_call(progress, progress.choices)
        for mode_slot, start in list(vary_modes(progress.tool, self._knowledge, progress.choices)):
            search = RepairSearch(progress.tool, self._knowledge, start, fixed=mode_slot)
            for choices in islice(search, ATTEMPTS_PER_MODE):
                step = await self._try_variation(progress, choices, MAX_ATTEMPTS)
                if step and step.changed_something and step.worked:
                    self._keep_if_creating(progress, choices, str(value_at(step.arguments, mode_slot.place)))
                if step is None or step.worked or step.asked_for_change:
                    break
                search.report_failure(step.arguments, step.error)
        variations = vary_arguments(progress.tool, self._knowledge, progress.choices, self._rng)
        for choices in list(islice(variations, self._variation_limit(progress))):
            await self._try_variation(progress, choices)
        if progress.is_gate:  # A variation may have selected something that the other tools cannot work in.
            await self._exploration.open_gates()

    def _keep_if_creating(self, progress: ToolProgress, choices: ArgumentChoices, mode: str) -> None:
        """Make a mode that creates data the tool's best call, so that it is part of the setup for other tools."""
        if progress.best < OutcomeRank.CHANGED and guess_stage(mode) in CREATING_STAGES:
            progress.best, progress.choices, progress.creates_in_a_mode = OutcomeRank.CHANGED, choices, True

    def _variation_limit(self, progress: ToolProgress) -> int:
        hints = progress.tool.hints
        if progress.uses_api and progress.asked_for_change:
            return VARIATIONS_OF_API_WRITER if len(self._tools) > USUAL_TOOL_COUNT else VARIATIONS_WITHOUT_HINTS
        has_testable_hints = hints.idempotent or not hints.destructive or not hints.open_world
        return self._exploration.scaled(VARIATIONS_WITH_HINTS if has_testable_hints else VARIATIONS_WITHOUT_HINTS, 3)

    async def _try_variation(
        self, progress: ToolProgress, choices: ArgumentChoices, attempts: int = 1
    ) -> StepOutcome | None:
        if progress.unanswered >= MAX_UNANSWERED:
            return None
        if progress.tool.stage is ToolStage.REMOVE:
            await self._create_data_for(progress)
        step = await self._exploration.build_and_call(progress, choices, attempts=attempts)
        if progress.tool.hints.idempotent:
            await self._repeat(progress, step)
        return step

    async def _repeat(self, progress: ToolProgress, step: StepOutcome) -> None:
        if step.changed_something and not progress.tool.hints.read_only and self._exploration.caller.usable:
            await self._exploration.call(progress, step.arguments, purpose="repeat", attempts=1)

    async def _create_data_for(self, progress: ToolProgress) -> None:
        """Create something for this tool to remove, with the tools that share its nouns, or else with any."""
        creators = [] if progress.uses_api else self._tools.creating()
        related = [creator for creator in creators if creator.tool.nouns & progress.tool.nouns]
        for creator in (related or creators)[: self._exploration.scaled(MAX_SETUP_TOOLS, least=1)]:
            await self._exploration.build_and_call(creator, creator.choices, purpose="build")
