"""Find the gate that a failed call needs, and a call of that gate which opens it."""

from collections.abc import Awaitable, Callable, Iterator

from toolvet.audit.arguments import ArgumentChoices, SlotChoice, build_arguments
from toolvet.audit.execution import StepOutcome
from toolvet.audit.explore.exploration import Exploration
from toolvet.audit.explore.gates import may_be_gate, suspected_gates
from toolvet.audit.explore.progress import OutcomeRank, ToolProgress
from toolvet.audit.explore.repair import normalise_error

MAX_SUSPECTS = 3
MIN_TOOLS_WITH_ONE_ERROR, MIN_SHARE_WITH_ONE_ERROR = 3, 0.25
"""A gate blocks many tools. A few that share an error only lack a value, and testing gates would disturb their data."""


class GateSearch:
    """Tests the tools that errors point at. Each pair of an error and a suspected gate is tested once."""

    def __init__(self, exploration: Exploration, make_work: Callable[[ToolProgress], Awaitable[None]]) -> None:
        self._exploration, self._tools = exploration, exploration.tools
        self._make_work = make_work
        self._tested: set[tuple[str, str]] = set()
        self._searching: list[ToolProgress] = []

    async def open_evident_gates(self) -> None:
        """Call the tools whose names say that they select a project or a folder. Some servers never ask for them."""
        for gate in self._tools:
            if gate.tool.selects_context and not gate.uses_api:
                await self._search_for_call(gate)
                if gate.best is not OutcomeRank.NOTHING:
                    self._exploration.add_gate(gate)

    async def get_past(self, blocked: ToolProgress, failed: StepOutcome) -> StepOutcome:
        """Make the failed call again after each suspected gate. Return the first new outcome, or else `failed`."""
        error = normalise_error(failed.error, failed.arguments)
        for gate in self._suspects(blocked, failed.error, error)[:MAX_SUSPECTS]:
            if (error, gate.tool.name) in self._tested:
                continue
            self._tested.add((error, gate.tool.name))
            if gate.best is OutcomeRank.NOTHING:
                await self._search_for_call(gate)
            for choices in self._calls_of(gate):
                if not (await self._exploration.build_and_call(gate, choices, purpose="build")).worked:
                    continue
                step = await self._exploration.call(blocked, failed.arguments, purpose="build")
                if step.worked or normalise_error(step.error, step.arguments) != error:
                    gate.choices, gate.best = choices, max(gate.best, OutcomeRank.WORKED)
                    self._exploration.add_gate(gate, error)
                    return step
        return failed

    def _suspects(self, blocked: ToolProgress, message: str, error: str) -> list[ToolProgress]:
        if blocked.uses_api or blocked.best is not OutcomeRank.NOTHING:
            return []
        others = {
            each.tool: each
            for each in self._tools
            if each is not blocked and each not in self._searching and not each.uses_api and not each.unanswered
        }
        suspects = suspected_gates(message, others)
        sharing = sum(error in each.error_counts for each in self._tools)
        if sharing >= max(MIN_TOOLS_WITH_ONE_ERROR, MIN_SHARE_WITH_ONE_ERROR * len(self._tools)):
            # The error's wording is unknown, but the tools that never get it may be what the others wait for.
            spared = [tool for tool in others if may_be_gate(tool) and error not in others[tool].error_counts]
            suspects += sorted(spared, key=lambda tool: not tool.selects_context)
        return [others[tool] for tool in dict.fromkeys(suspects)]

    async def _search_for_call(self, gate: ToolProgress) -> None:
        self._searching.append(gate)  # A gate may need another gate, but two must not wait for each other.
        try:
            await self._make_work(gate)
        finally:
            self._searching.remove(gate)

    def _calls_of(self, gate: ToolProgress) -> Iterator[ArgumentChoices]:
        """Yield the gate's best call, and then one with a real folder, since it may accept any name to no effect."""
        knowledge = self._exploration.knowledge
        if gate.best is not OutcomeRank.NOTHING:
            yield gate.choices
        texts = [slot for slot in gate.tool.root.members if slot.type == "string" and not slot.enum_values]
        arguments = build_arguments(gate.tool, knowledge, gate.choices)
        if texts and not gate.tool.only_reads and knowledge.roots[0] not in arguments.values():
            main = next((slot for slot in texts if slot.required), texts[0])
            yield {**gate.choices, main.place: SlotChoice(knowledge.roots[0])}
