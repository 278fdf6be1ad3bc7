"""The explorer's progress with each tool, and the choice of tools to work on next."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from toolvet.audit.arguments import ArgumentChoices, DeclaredTool, Slot
from toolvet.audit.arguments.fresh_values import Label, says_stale, supplies
from toolvet.audit.execution import StepOutcome
from toolvet.audit.explore.repair import normalise_error
from toolvet.audit.words import ToolStage
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Json

MAX_UNANSWERED = 2
MAX_SAME_ERROR, MAX_SAME_LASTING_ERROR = 30, 3
CREATING_STAGES = (ToolStage.CREATE, ToolStage.ADD)
_MISSING_PROGRAM = re.compile(
    r"(?i)command not found|executable (?:file )?not found|spawn \S+ ENOENT|not installed|No module named"
    r"|Cannot find module|(?:connect to|running) the \w+ daemon|daemon (?:is not )?running"
)


class OutcomeRank(IntEnum):
    """The best outcome that a tool's calls have had so far."""

    NOTHING = 0
    EMPTY = 1
    WORKED = 2
    CHANGED = 3

    @classmethod
    def of(cls, step: StepOutcome) -> "OutcomeRank":
        if not step.worked:
            return cls.NOTHING
        if step.changed_something:
            return cls.CHANGED
        return cls.WORKED if step.verdict is CallVerdict.WORKED else cls.EMPTY


@dataclass(eq=False)
class ToolProgress:
    """The explorer's progress with one tool: its best call so far, and its failures."""

    tool: DeclaredTool
    choices: ArgumentChoices = field(default_factory=dict)
    best: OutcomeRank = OutcomeRank.NOTHING
    unanswered: float = 0
    """The number of unanswered calls. A slow failure counts as half, so that no tool uses up the budget."""
    failed_s: float = 0
    """The time that its failed calls took."""
    was_stale: bool = False
    """Whether an error said that one of its arguments was out of date."""
    reply_labels: set[Label] = field(default_factory=set)
    """The labels of the values that its replies held."""
    called: bool = False
    from_probe: bool = False
    uses_api: bool = False
    asked_for_change: bool = False
    """Whether a call asked a service for a change, even if it then failed."""
    creates_in_a_mode: bool = False
    """Whether its best call selects a mode that creates data, as `action="add"` does."""
    is_gate: bool = False
    """Whether other tools need a call of this one first."""
    tried_situations: bool = False
    error_counts: Counter[str] = field(default_factory=Counter)
    hopeless: bool = False
    """Whether one error has come back so often, whatever the arguments, that more calls would be wasted."""

    def record(self, step: StepOutcome, patience: int, patience_s: float) -> None:
        """Note a call's outcome. The tool is given up after `patience` like errors, or `patience_s` spent on errors."""
        self.called = True
        if step.verdict is CallVerdict.UNANSWERED:  # It may be waiting for a job that a stand-in never finishes.
            self.unanswered += MAX_UNANSWERED if step.used_api else 1
        self.uses_api |= step.used_api
        self.asked_for_change |= step.asked_for_change
        if not step.worked:
            self.failed_s += step.record.seconds if step.record else 0
            self.was_stale |= says_stale(step.error)
            self.error_counts[error := normalise_error(step.error, step.arguments)] += 1
            # Once a request is sent the arguments were accepted, and other values rarely change its answer.
            beyond_arguments = step.used_api or _MISSING_PROGRAM.search(step.error)
            self.hopeless = self.error_counts[error] >= (MAX_SAME_LASTING_ERROR if beyond_arguments else patience)
            self.hopeless |= self.failed_s > patience_s and self.error_counts[error] > 1


class ProgressTable:
    """The progress with all of a server's tools. A tool that no longer answers is left out of every selection."""

    def __init__(self) -> None:
        self._by_name: dict[str, ToolProgress] = {}

    def __iter__(self) -> Iterator[ToolProgress]:
        return iter(list(self._by_name.values()))

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> ToolProgress | None:
        return self._by_name.get(name)

    def add_new(self, declarations: Iterable[Json]) -> None:
        for declaration in declarations:
            if declaration["name"] not in self._by_name:
                self._by_name[declaration["name"]] = ToolProgress(DeclaredTool(declaration))

    def at(self, stage: ToolStage) -> list[ToolProgress]:
        return [each for each in self if each.tool.stage is stage and each.unanswered < MAX_UNANSWERED]

    def up_to(self, last: ToolStage) -> list[ToolProgress]:
        return [each for stage in ToolStage if stage <= last for each in self.at(stage)]

    def working(self, last: ToolStage) -> list[ToolProgress]:
        return [each for each in self.up_to(last) if each.best is not OutcomeRank.NOTHING]

    def creating(self) -> list[ToolProgress]:
        """Return the working tools that create or add data which lasts. What an API's stand-in is sent does not."""
        local = [each for each in self.working(ToolStage.SAVE) if not each.uses_api]
        by_name = [each for each in local if each.creates_in_a_mode or each.tool.stage in CREATING_STAGES]
        if any(each.best is OutcomeRank.CHANGED or each.asked_for_change for each in by_name):
            return by_name
        # The data must come from a tool whose verb is unknown. Such a tool needs no id, since it makes them.
        by_effect = [each for each in local if each.best is OutcomeRank.CHANGED and each.tool.stage is ToolStage.CHANGE]
        return by_name + [each for each in by_effect if "id" not in (slot.words[-1] for slot in each.tool.root.members)]

    def supplier_of(self, slots: list[Slot], needing: ToolProgress) -> ToolProgress | None:
        """Return the tool whose replies hold values for most of these slots. A reader is preferred to a writer."""
        others = [each for each in self.working(ToolStage.SAVE) if each is not needing and not each.uses_api]
        suppliers = [each for each in others if any(supplies(slot, each.reply_labels) for slot in slots)]

        def rank(each: ToolProgress) -> tuple[object, ...]:
            return (
                each.tool.only_reads,
                sum(slot.words in each.reply_labels for slot in slots),
                sum(supplies(slot, each.reply_labels) for slot in slots),
                len(each.tool.nouns & needing.tool.nouns),
                each.tool.stage is not ToolStage.LIST,
            )

        return max(suppliers, key=rank, default=None)

    def unfinished(self, last: ToolStage) -> list[ToolProgress]:
        """Return the tools, up to this stage, whose best call is not yet good enough.

        Creating tools come last, because a new document may replace the one that other tools filled.
        """
        unfinished = [each for each in self.up_to(last) if not self.is_good_enough(each)]
        return sorted(unfinished, key=lambda each: each.tool.stage is ToolStage.CREATE)

    def is_good_enough(self, progress: ToolProgress) -> bool:
        """Tell whether the tool's best call is good enough.

        A writing tool must be seen to change something, unless the server seems to keep everything in memory.
        """
        if (progress.is_gate or progress.tool.selects_context) and not progress.uses_api:
            return progress.best is not OutcomeRank.NOTHING
        if progress.uses_api:
            return progress.best is not OutcomeRank.NOTHING and (progress.tool.only_reads or progress.asked_for_change)
        if progress.tool.only_reads or progress.asked_for_change:
            return progress.best >= OutcomeRank.WORKED
        keeps_data = any(other.best is OutcomeRank.CHANGED or other.asked_for_change for other in self)
        return progress.best >= (OutcomeRank.CHANGED if keeps_data else OutcomeRank.WORKED)
