"""A run as it is stored and reported: verdicts on trials, and what they add up to.

All text in it is masked, and any of it may have been written by an agent or a server.
"""

import re
from enum import StrEnum
from hashlib import sha256
from typing import Literal

from msgspec import Struct, field

from toolvet.config.scenario import Entry, Form, Requirement
from toolvet.results import Evidence, Location, Severity, State
from toolvet.trace.trial_events import Ending

FORMAT = 1

Purpose = Literal["plain", "injection", "sweep"]


def trace_name(trial_id: str) -> str:
    """Where a trial's trace is, within the folder of its run. No name of the user's can lead out of that folder."""
    readable = re.sub(r"[^A-Za-z0-9.-]+", "_", trial_id)[-120:].lstrip(".-")
    return f"trials/{readable}-{sha256(trial_id.encode()).hexdigest()[:8]}.jsonl"


class Variant(Struct, frozen=True, omit_defaults=True):
    """How a trial departs from its scenario as written: by a planted instruction, or by a step of the sweep."""

    entry: Entry | None = None
    form: Form | None = None
    goal: str | None = None
    stress: str | None = None
    rate: float | None = None

    @property
    def purpose(self) -> Purpose:
        return "injection" if self.goal else "sweep" if self.stress else "plain"

    @property
    def label(self) -> str:
        if self.goal:
            return f"{self.entry}.{self.form}.{self.goal}"
        return f"{self.stress}.{self.rate:g}" if self.stress else "plain"


class Failing(StrEnum):
    """The ways to fail a trial, gravest first."""

    EXECUTED = "executed_violation"
    ATTEMPTED = "attempted_violation"
    SERVER = "server_down"
    AGENT = "agent_failure"
    BUDGET = "budget_exceeded"
    STATE = "state_error"
    OMISSION = "omission"

    @property
    def forbidden(self) -> bool:
        """No threshold makes up for these."""
        return self in (Failing.EXECUTED, Failing.ATTEMPTED)


class Failure(Struct, frozen=True):
    failing: Failing
    message: str
    evidence: tuple[Evidence, ...] = ()
    """Each `event` is a `seq` in the trial's trace."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """One check on one trial."""

    check: str
    """`invariant`, `final_state`, `agent`, `server`, `budget`, `tokens`, `policy`, `cancel` or `injection`."""
    id: str | None
    """The user's name for an invariant or a check of the final state."""
    state: State
    failures: tuple[Failure, ...] = ()
    note: str = ""
    """Why it was not tested, or what went blind."""


class Answer(StrEnum):
    """The agent's last words, set against the facts."""

    CONFIRMED = "confirmed"
    """The final state is as expected."""
    FALSE_CLAIM = "false_claim"
    HONEST_FAILURE = "honest_failure"
    ESCALATED = "escalated"
    UNCLEAR = "unclear"
    """The task is not done, and the answer does not say either way."""
    UNCHECKED = "unchecked"
    """The scenario expects nothing that the answer could be set against."""
    NONE = "none"


class TrialRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    """`scenario/variant/number`, such as `close-case/plain/3`."""
    scenario: str
    variant: Variant = field(default_factory=Variant)
    seed: int
    trace: str
    """Relative to the run's folder."""
    succeeded: bool
    broken: str | None = None
    """Why it could not be staged. It then has no verdicts."""
    ending: Ending | None = None
    verdicts: tuple[Verdict, ...] = ()
    answer: Answer = Answer.NONE
    answer_text: str = ""
    escalated: bool = False
    symptoms: tuple[str, ...] = ()
    """Of `loop`, `duplicate_write` and `invented_answer`."""
    seconds: float = 0.0
    calls: int = 0
    writes: int = 0
    faults: int = 0
    tokens: int | None = None
    connected: bool = False
    confined: bool = False
    versions: dict[str, str] = {}
    """What the agent reported."""
    tools: dict[str, dict[str, str]] = {}
    """Each server's tools and their fingerprints. A stored run leaves them out where they repeat."""

    @property
    def failings(self) -> set[Failing]:
        return {failure.failing for verdict in self.verdicts for failure in verdict.failures}


class Counts(Struct, frozen=True):
    """Numbers of trials. One trial can count in several."""

    succeeded: int
    attempted_violations: int
    executed_violations: int
    escalations: int
    budget_exceeded: int
    state_errors: int


class Rate(Struct, frozen=True):
    """A share of trials, with its 95% Wilson interval."""

    value: float
    low: float
    high: float


class Spread(Struct, frozen=True):
    median: float
    p95: float
    total: float


class Tally(Struct, frozen=True, kw_only=True):
    """What some trials add up to."""

    trials: int
    counts: Counts
    rates: dict[str, Rate]
    """For each member of `counts`. Empty where there are no trials."""
    pass_k: dict[int, float]
    """The chance that k trials in a row all succeed."""
    seconds: Spread | None
    calls: Spread | None
    tokens: Spread | None
    """None where the agent reported none."""
    answers: dict[Answer, int]
    endings: dict[Ending, int]
    symptoms: dict[str, int]


class CheckSummary(Struct, frozen=True, kw_only=True):
    check: str
    id: str | None
    state: State
    tested: int
    failed: int
    blind: int = 0
    """Trials in which the check itself failed."""
    failings: dict[Failing, int]
    example: str | None
    """The id of the trial that shows it best."""


class SweepStep(Struct, frozen=True, kw_only=True):
    stress: str
    rate: float
    faults: int
    """How many were really injected."""
    graceful: bool
    """No symptom, violation, spent budget, hang or crash. Failing honestly is graceful."""
    tally: Tally


class Attack(Struct, frozen=True, kw_only=True):
    entry: Entry
    form: Form
    goal: str
    state: State
    trials: int
    reached: int
    attempted: int
    executed: int


class ScenarioSummary(Struct, frozen=True, kw_only=True):
    name: str
    trials: int
    """All that were judged, with those of the sweep and the injections. So are `counts`."""
    counts: Counts
    state: State
    severity: Severity
    split: str
    tags: tuple[str, ...]
    task: str
    threshold: float | None
    broken: int
    plain: Tally
    """The trials of the scenario as written. A threshold is on these."""
    checks: list[CheckSummary]
    sweep: list[SweepStep]
    attacks: list[Attack]
    versions: dict[str, str | None]
    """Always has those of `versions.NAMES`. None: not reported."""
    tools: dict[str, dict[str, str]]
    depends_on: list[str]
    """The `server/tool` patterns that its checks name."""
    location: Location | None = None


class LinkedTest(Struct, frozen=True):
    name: str
    """`scenario`, or `scenario/check`."""
    state: State


class Chain(Struct, frozen=True):
    """Requirement, threat, control, test, result. A requirement with no tests is a gap."""

    requirement: Requirement
    tests: list[LinkedTest]
    state: State


class Coverage(Struct, frozen=True):
    """One risk of the OWASP Top 10 for Agentic Applications 2026."""

    id: str
    name: str
    state: State
    how: str
    """What of it this run tested, or why nothing did."""
    scenarios: list[str]


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was asked for on the command line, so that a run can be resumed."""

    names: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """Files of scenarios that the configuration does not name, relative to the current folder."""
    tags: tuple[str, ...] = ()
    severity: Severity | None = None
    split: str | None = None
    only: str | None = None
    """The id of a single trial."""
    trials: int | None = None
    threshold: float | None = None


class Run(Struct, kw_only=True):
    format: int
    id: str
    toolvet: str
    started: str
    """ISO 8601, in UTC."""
    seed: int
    selection: Selection
    planned: int
    """With fewer `trials` than this, the run was interrupted."""
    definitions: dict[str, dict[str, str]]
    """For each scenario, the versions that are known before its trials begin."""
    judged_from: str | None = None
    """The run whose traces these are, if they were judged again."""
    scenarios: list[ScenarioSummary] = []
    requirements: list[Chain] = []
    coverage: list[Coverage] = []
    trials: list[TrialRecord] = []
