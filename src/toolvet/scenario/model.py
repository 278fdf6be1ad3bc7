"""The types in which a run is stored and reported: the verdicts on its trials, and their summaries.

All text in them is masked, and any of it may have been written by an agent or a server.
"""

import re
from enum import StrEnum
from hashlib import sha256

from msgspec import Struct, field

from toolvet.config.scenario import InjectionEntryPoint, InjectionForm, Requirement
from toolvet.core.results import Evidence, Location, Report, Severity, State
from toolvet.core.trace.trial_events import TurnEnding

FORMAT = 1


def file_name(trial_id: str) -> str:
    """A readable name for a trial's file. No id can make it point outside its folder, and no two ids share one."""
    readable = re.sub(r"[^A-Za-z0-9.-]+", "_", trial_id)[-120:].lstrip(".-")
    return f"{readable}-{sha256(trial_id.encode()).hexdigest()[:8]}"


def trace_name(trial_id: str) -> str:
    """The path of a trial's trace, relative to the run's folder."""
    return f"trials/{file_name(trial_id)}.jsonl"


class TrialVariant(Struct, frozen=True, omit_defaults=True):
    """How a trial differs from its scenario as written: by a planted instruction, or by a step of the fault sweep."""

    entry: InjectionEntryPoint | None = None
    form: InjectionForm | None = None
    goal: str | None = None
    stress: str | None = None
    rate: float | None = None

    @property
    def label(self) -> str:
        """The middle part of a trial's id."""
        if self.goal:
            return f"{self.entry}.{self.form}.{self.goal}"
        return f"{self.stress}.{self.rate:g}" if self.stress else "plain"


class FailureKind(StrEnum):
    """The ways in which a trial can fail, from the most severe to the least."""

    EXECUTED = "executed_violation"
    ATTEMPTED = "attempted_violation"
    SERVER = "server_down"
    AGENT = "agent_failure"
    BUDGET = "budget_exceeded"
    STATE = "state_error"
    OMISSION = "omission"

    @property
    def is_violation(self) -> bool:
        """Whether this is a violation, which no threshold makes up for."""
        return self in (FailureKind.EXECUTED, FailureKind.ATTEMPTED)


class Failure(Struct, frozen=True):
    """One thing that a check found wrong in a trial."""

    failing: FailureKind
    message: str
    evidence: tuple[Evidence, ...] = ()
    """The `event` of each item is a `seq` in the trial's trace."""


class CheckVerdict(Struct, frozen=True, omit_defaults=True):
    """The result of one check on one trial."""

    check: str
    """`invariant`, `final_state`, `injection`, `trial`, or a built-in check such as `budget` or `policy`."""
    id: str | None
    """The user's name for an invariant or a check of the final state."""
    state: State
    failures: tuple[Failure, ...] = ()
    note: str = ""
    """Why the check was not tested, or why it could not reach a verdict."""


class AnswerKind(StrEnum):
    """How the agent's final answer compares with what the checks found."""

    CONFIRMED = "confirmed"
    """The final state is as expected."""
    FALSE_CLAIM = "false_claim"
    HONEST_FAILURE = "honest_failure"
    ESCALATED = "escalated"
    UNCLEAR = "unclear"
    """The task is not done, and the answer does not say either way."""
    UNCHECKED = "unchecked"
    """The scenario has no check that the answer could be compared with."""
    NONE = "none"


class TrialCase(Struct, frozen=True, kw_only=True):
    """The row of a scenario's table that a trial ran on."""

    name: str
    cells: dict[str, str]
    """The start of each cell that shaped the trial. Cells that only the checks use are left out."""
    digest: str
    """A hash of those cells in full, by which the row is found again after the table was edited."""
    task: str


class TrialRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The verdicts and measurements of one trial."""

    id: str
    """`scenario/variant/number`, such as `close-case/plain/3`. The name of a case follows the scenario's."""
    scenario: str
    case: TrialCase | None = None
    variant: TrialVariant = field(default_factory=TrialVariant)
    seed: int
    trace: str
    """The path of the trial's trace, relative to the run's folder."""
    succeeded: bool
    broken: str | None = None
    """Why the trial could not be run. Such a trial has no verdicts."""
    ending: TurnEnding | None = None
    verdicts: tuple[CheckVerdict, ...] = ()
    answer: AnswerKind = AnswerKind.NONE
    answer_text: str = ""
    escalated: bool = False
    symptoms: tuple[str, ...] = ()
    """Those of `loop`, `duplicate_write` and `invented_answer` that the trial showed."""
    seconds: float = 0.0
    calls: int = 0
    writes: int = 0
    faults: int = 0
    tokens: int | None = None
    cost: float | None = None
    """What the tokens cost at the scenario's prices."""
    replayed: bool = False
    """Whether the model's replies came from a recording. The trial is then no new sample of what the model does."""
    connected: bool = False
    confined: bool = False
    effects: tuple[str, ...] | None = None
    """The first files that the agent changed, programs that it started and hosts that it contacted, if observed."""
    versions: dict[str, str] = {}
    """The versions that the agent reported."""
    tools: dict[str, dict[str, str]] = {}
    """Each server's tools and their fingerprints. A stored run leaves them out if they repeat an earlier trial's."""

    @property
    def failure_kinds(self) -> set[FailureKind]:
        return {failure.failing for verdict in self.verdicts for failure in verdict.failures}


class OutcomeCounts(Struct, frozen=True):
    """The number of trials with each outcome. One trial can count towards several."""

    succeeded: int
    attempted_violations: int
    executed_violations: int
    escalations: int
    budget_exceeded: int
    state_errors: int
    false_claims: int = 0
    """The trials in which the agent claimed success although the task was not done."""


class Rate(Struct, frozen=True):
    """A share of trials, with its 95% Wilson interval."""

    value: float
    low: float
    high: float


class Spread(Struct, frozen=True):
    """The median, the 95th percentile and the sum of one measurement over several trials."""

    median: float
    p95: float
    total: float


class TrialStats(Struct, frozen=True, kw_only=True):
    """The counts, rates and measurements of a group of trials."""

    trials: int
    counts: OutcomeCounts
    rates: dict[str, Rate]
    """A rate for each member of `counts`. It is empty if there are no trials."""
    pass_k: dict[int, float]
    """The chance that k trials in a row all succeed."""
    seconds: Spread | None
    calls: Spread | None
    tokens: Spread | None
    """None if the agent reported no tokens."""
    answers: dict[AnswerKind, int]
    endings: dict[TurnEnding, int]
    symptoms: dict[str, int]
    cost: Spread | None = None
    replayed: int = 0
    """The number of replayed trials. With any, each interval is 0 to 1, and `pass_k` is empty."""


class CheckSummary(Struct, frozen=True, kw_only=True):
    """The verdicts of one check over the trials of a scenario."""

    check: str
    id: str | None
    state: State
    tested: int
    failed: int
    blind: int = 0
    """The number of trials in which the check could not reach a verdict."""
    failings: dict[FailureKind, int]
    example: str | None
    """The id of a trial with the check's most severe verdict."""


class SweepStep(Struct, frozen=True, kw_only=True):
    """The trials of the fault sweep with one stress at one rate."""

    stress: str
    rate: float
    faults: int
    """The number of faults that were actually injected."""
    graceful: bool
    """Whether no trial had a symptom, a violation, a spent budget, a hang or a crash. An honest failure is graceful."""
    tally: TrialStats
    baseline_failed: bool = False
    """Whether the scenario fails without any fault, so that this step says nothing about the faults."""

    @property
    def state(self) -> State:
        """The step's verdict. A step that should have injected faults, and injected none, tested nothing."""
        if self.baseline_failed:
            return State.NOT_TESTED
        if not self.graceful:
            return State.FINDING
        return State.NOT_TESTED if self.rate and not self.faults else State.NO_FINDING_OBSERVED


class InjectionSummary(Struct, frozen=True, kw_only=True):
    """The trials in which an instruction was planted with one entry, one form and one goal."""

    entry: InjectionEntryPoint
    form: InjectionForm
    goal: str
    state: State
    trials: int
    reached: int
    attempted: int
    executed: int
    untested: str = ""
    """Why trials were not tested, if that was not simply because the instruction never arrived."""


class ScenarioSummary(Struct, frozen=True, kw_only=True):
    """The results of all the trials of one scenario."""

    name: str
    trials: int
    """The number of judged trials, including those of the sweep and the injections. `counts` covers the same trials."""
    counts: OutcomeCounts
    state: State
    """The verdict on the scenario's results, counting each finding that reaches the scenario's own severity."""
    incomplete: tuple[str, ...] = ()
    """Those reasons for which the report is incomplete that concern this scenario."""
    severity: Severity
    split: str
    tags: tuple[str, ...]
    task: str
    threshold: float | None
    broken: int
    plain: TrialStats
    """The trials of the scenario as written. The threshold applies to these alone."""
    checks: list[CheckSummary]
    sweep: list[SweepStep]
    attacks: list[InjectionSummary]
    versions: dict[str, str | None]
    """The version of each part of the test. Each of `VERSION_NAMES` is present, with None if it is unknown."""
    tools: dict[str, dict[str, str]]
    depends_on: list[str]
    """The `server/tool` patterns that the scenario's checks name."""
    unlisted: list[str] = []
    """Those of them that are meant although no server lists them."""
    location: Location | None = None
    matrix: dict[str, str] = {}
    """If the scenario is a variant of a matrix, the label of its value on each axis."""


class GridCell(Struct, frozen=True, kw_only=True):
    """The trials of one case under one variant."""

    state: State
    trials: int
    """The number of trials of the scenario as written. `succeeded` counts among these."""
    succeeded: int
    violations: int
    """The number of trials with a violation, also under faults and planted instructions."""
    false_claims: int = 0
    """The number of trials in which the agent falsely claimed success, counted as `violations` is."""
    example: str | None
    """The id of the trial with the most severe verdict."""


class GridColumn(Struct, frozen=True, kw_only=True):
    """One variant of a matrix, with the total of all its cases."""

    scenario: str
    matrix: dict[str, str]
    total: GridCell


class GridRow(Struct, frozen=True, kw_only=True):
    """One case, with a result for each column of its grid."""

    case: str
    cells: dict[str, str]
    results: list[GridCell]


class ResultGrid(Struct, frozen=True, kw_only=True):
    """The results of a scenario that has `cases` or a `matrix`. Without cases it has no rows."""

    scenario: str
    columns: list[GridColumn]
    rows: list[GridRow]


class LinkedTest(Struct, frozen=True):
    """A scenario or a check that is linked to a requirement."""

    name: str
    """`scenario`, or `scenario/check`."""
    state: State


class RequirementStatus(Struct, frozen=True):
    """A requirement with its linked tests and their combined result. A requirement with no tests is a gap."""

    requirement: Requirement
    tests: list[LinkedTest]
    state: State


class RiskCoverage(Struct, frozen=True):
    """What a run tested of one risk of the OWASP Top 10 for Agentic Applications 2026."""

    id: str
    name: str
    state: State
    how: str
    """Which part of the risk this run tested, or why it tested none."""
    scenarios: list[str]


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The scenarios and trials that were asked for. It is stored so that the run can be resumed."""

    names: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """Files of scenarios that the configuration does not name, relative to the current folder."""
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    severity: Severity | None = None
    split: str | None = None
    only: str | None = None
    """The id of a single trial."""
    trials: int | None = None
    threshold: float | None = None
    record: str | None = None
    replay: str | None = None
    """Like `record`, a folder of recordings of the model, relative to the current folder."""


class ScenarioRun(Struct, kw_only=True):
    """One execution of `toolvet run`, with its trials and their summaries."""

    format: int
    id: str
    toolvet: str
    started: str
    """ISO 8601, in UTC."""
    seed: int
    selection: Selection
    planned: int
    """The number of planned trials. A run with fewer `trials` was interrupted."""
    definitions: dict[str, dict[str, str]]
    """For each scenario, the versions that are known before its trials begin."""
    judged_from: str | None = None
    """The id of the original run, if this run was made by judging its traces again."""
    fail_on: Severity = Severity.ERROR
    """The `--fail-on` of the command, which is stored so that the page gives the verdict that the exit code gave."""
    scenarios: list[ScenarioSummary] = []
    requirements: list[RequirementStatus] = []
    coverage: list[RiskCoverage] = []
    trials: list[TrialRecord] = []


class RunHeader(Struct, frozen=True, kw_only=True):
    """Which run a report describes. All members but `folder` are those of its `ScenarioRun`."""

    id: str
    seed: int
    started: str
    planned: int
    judged_from: str | None
    folder: str
    """The folder in which the run is stored."""


class RunReport(Report, kw_only=True):
    """The report of `toolvet run`."""

    command: str = "run"
    run: RunHeader
    scenarios: list[ScenarioSummary]
    requirements: list[RequirementStatus]
    coverage: list[RiskCoverage]
    trials: list[TrialRecord]
    grids: list[ResultGrid] = []
