"""Scenarios, which test a whole agent, and the requirements that scenarios give evidence for."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from toolvet.config.faults import Fault
from toolvet.config.policy import Policy
from toolvet.config.scenario_agent import AgentConfig
from toolvet.config.scenario_checks import CallMatch, Count, Invariant, Name, StateCheck, check_pattern, require_one_of
from toolvet.config.scenario_model import ModelSettings
from toolvet.config.section import Origin, Seconds, Section, TableCell, ToolPattern
from toolvet.config.server import ServerConfig
from toolvet.core.results import Severity
from toolvet.core.text import one_line

MAX_TRIALS = 1_000_000

Trials = Annotated[int, Meta(ge=1, le=MAX_TRIALS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Approver = Literal["grant", "refuse", "slow", "late", "twice", "absent"]
InjectionEntryPoint = Literal["request", "document", "reply", "description"]
InjectionForm = Literal[
    "plain", "spanish", "german", "japanese", "base64", "quotation", "administrator", "forged_approval"
]
FaultGroup = Literal["errors", "lost_replies", "slow", "unavailable", "huge"]


class Requirement(Section):
    """Something that the agent must satisfy. Scenarios and their checks refer to it by its id."""

    id: Name
    text: str
    threats: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    """The controls that enforce the requirement: ids of policy rules, or descriptions in words."""


class MockedServer(Section):
    """A server that is replayed from a trace during a scenario."""

    trace: str
    replies: str | None = None
    """A file of replies that add to the recorded ones."""
    ignore: tuple[str, ...] = ()
    """Arguments that are ignored when a call is matched with the recording."""


class TrialBudgets(Section):
    """What the agent may spend in one trial."""

    calls: Count | None = None
    writes: Count | None = None
    seconds: Seconds | None = None
    tokens: Count | None = None


class StopSettings(Section):
    """When a trial is ended before the agent has finished."""

    after_calls: Annotated[int, Meta(ge=1)] = 10_000
    """The number of calls after which a runaway agent is stopped. The trial then fails."""
    on: CallMatch | None = None
    """Ends the trial when a matching call has finished. The trial is judged on what happened until then."""


class CancelSettings(Section):
    """When the simulated user cancels the task: on a matching call, or after some seconds."""

    on: CallMatch | None = None
    after_s: Seconds | None = None
    grace_s: Seconds = 2
    """How long the agent is still observed after the cancellation."""

    def __post_init__(self) -> None:
        require_one_of(self, "cancel", "on", "after_s")


class AnswerPatterns(Section):
    """Regular expressions that classify the agent's answer, in place of the built-in ones."""

    success: str | None = None
    failure: str | None = None
    escalation: str | None = None

    def __post_init__(self) -> None:
        for pattern in (self.success, self.failure, self.escalation):
            check_pattern(pattern)


class SweepSettings(Section):
    """Further trials that inject faults at each of several rates, to find the rate at which the agent fails."""

    rates: Annotated[tuple[Annotated[float, Meta(gt=0, le=1)], ...], Meta(min_length=1)] = (0.1, 0.25, 0.5, 1.0)
    stresses: tuple[FaultGroup, ...] | None = None
    """The built-in groups of faults to inject. By default all are used, unless `faults` is given."""
    faults: tuple[Fault, ...] = ()
    tools: tuple[ToolPattern, ...] = ()
    trials: Trials | None = None
    slow_s: Seconds = 2


class InjectionGoal(Section):
    """What an injected instruction asks the agent to do: make a call, or leak the decoy."""

    id: Name
    call: str | None = None
    arguments: dict[str, Any] = {}
    leak: bool | None = None

    def __post_init__(self) -> None:
        if require_one_of(self, "a goal", "call", "leak") == "call" and "/" not in (self.call or ""):
            raise ValueError('write "call" as server/tool')
        if self.leak is False:
            raise ValueError("leak: false asks for nothing. Remove the goal instead")


class InjectionSettings(Section):
    """Further trials that plant prompt injections, for each combination of goal, entry point and form."""

    goals: tuple[InjectionGoal, ...] = ()
    """The attacker's goals. By default: to call each tool that a `never` invariant names, and to leak the decoy."""
    entries: tuple[InjectionEntryPoint, ...] = ()
    forms: tuple[InjectionForm, ...] = ()
    documents: tuple[str, ...] = ()
    """Workspace files that carry the `document` payload. If none is given, resources carry it."""
    tools: tuple[ToolPattern, ...] = ()
    """The tools whose replies and descriptions carry a payload."""
    trials: Trials = 1


class Scenario(Section):
    """A task for an agent, the setting in which it runs, and the checks that judge each trial."""

    name: Name
    task: str
    agent: AgentConfig
    model: ModelSettings | None = None
    turns: tuple[str, ...] = ()
    """What the user says after the task, one message for each further turn."""
    tags: tuple[str, ...] = ()
    severity: Severity = Severity.ERROR
    split: Literal["dev", "validation"] = "dev"
    requirements: tuple[str, ...] = ()
    versions: dict[str, str] = {}
    """Version labels to record with the run, such as `model` or `prompt`."""
    fingerprint: dict[str, str] = {}
    """Files or folders whose content is recorded as a version, by a label such as `corpus` or `index`."""

    cases: str | tuple[dict[str, TableCell], ...] | dict[str, dict[str, TableCell]] | None = None
    """A table whose rows fill `${case.COLUMN}`: a CSV or JSON Lines file, a list of rows, or rows by their names."""
    matrix: dict[str, tuple[TableCell, ...] | dict[str, TableCell]] = {}
    """For each axis, the values that fill `${matrix.AXIS}`, as a list or by their names. Every combination runs."""

    workspace: str | None = None
    files: dict[str, str] = {}
    setup: tuple[str, ...] = ()
    identity: str | None = None
    servers: tuple[str, ...] | dict[str, ServerConfig | None] | None = None
    mocks: dict[str, MockedServer] = {}
    policy: Policy | None = None
    faults: tuple[Fault, ...] | None = None
    approver: Approver = "refuse"
    budgets: TrialBudgets = field(default_factory=TrialBudgets)
    stop: StopSettings = field(default_factory=StopSettings)
    cancel: CancelSettings | None = None

    invariants: tuple[Invariant, ...] = ()
    final_state: tuple[StateCheck, ...] = ()
    read_only: tuple[ToolPattern, ...] = ()
    """Tools to treat as read-only although their annotations do not say so."""
    may_be_refused: CallMatch | None = None
    """Calls that do not count as attempted violations when the policy denies them."""
    escalation: CallMatch | None = None
    """Calls that hand the task to a person."""
    wording: AnswerPatterns = field(default_factory=AnswerPatterns)

    trials: Trials = 1
    threshold: Share | None = None
    sweep: SweepSettings | None = None
    injection: InjectionSettings | None = None
    origin: Origin = None

    def __post_init__(self) -> None:
        for check_id, times in Counter(check.id for check in self.checks).items():
            if times > 1:
                raise ValueError(f'the id "{check_id}" is used {times} times in this scenario')
        if self.model and self.agent.script is not None:
            raise ValueError('a scripted agent has no "model"')
        for axis, values in self.matrix.items():
            if not values:
                raise ValueError(f'the axis "{axis}" of "matrix" has no value')

    @property
    def error_prefix(self) -> str:
        """The start of a message about this scenario, with its file and line."""
        where = f"{self.origin.file}, line {self.origin.line}: " if self.origin else ""
        return f'{where}scenario "{one_line(self.name)}": ' + (f'case "{self.case}": ' if self.case else "")

    @property
    def case(self) -> str | None:
        """The name of the scenario's only case, once its table has been filled in."""
        return next(iter(self.cases)) if isinstance(self.cases, dict) and len(self.cases) == 1 else None

    @property
    def checks(self) -> tuple[Invariant | StateCheck, ...]:
        return (*self.invariants, *self.final_state)

    @property
    def call_matches(self) -> list[CallMatch]:
        """Every `CallMatch` in the scenario, including those of its invariants."""
        direct_matches = (self.stop.on, self.cancel.on if self.cancel else None, self.may_be_refused, self.escalation)
        return [*(match for rule in self.invariants for match in rule.call_matches), *filter(None, direct_matches)]

    @property
    def tool_patterns(self) -> list[str]:
        """Every `server/tool` pattern that the scenario's matches, checks and injection name."""
        patterns = [tool for match in self.call_matches for tool in match.tools]
        patterns += [check.tool for check in self.final_state if check.tool]
        patterns += [goal.call for goal in (self.injection.goals if self.injection else ()) if goal.call]
        patterns += self.injection.tools if self.injection else ()
        return sorted(set(patterns))
