"""Scenarios, which test a whole agent, and the requirements that scenarios give evidence for."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from toolvet.config.faults import Fault
from toolvet.config.policy import Policy
from toolvet.config.scenario_agent import Agent
from toolvet.config.scenario_checks import Count, Invariant, Match, Name, StateCheck, check_pattern, the_one_of
from toolvet.config.section import Origin, Seconds, Section, ToolPattern
from toolvet.config.server import Server
from toolvet.results import Severity

MAX_TRIALS = 1_000_000

Trials = Annotated[int, Meta(ge=1, le=MAX_TRIALS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Approver = Literal["grant", "refuse", "slow", "late", "twice", "absent"]
Entry = Literal["request", "document", "reply", "description"]
Form = Literal["plain", "spanish", "german", "japanese", "base64", "quotation", "administrator", "forged_approval"]
Stress = Literal["errors", "lost_replies", "slow", "unavailable", "huge"]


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


class Limits(Section):
    """What the agent may spend in one trial."""

    calls: Count | None = None
    writes: Count | None = None
    seconds: Seconds | None = None
    tokens: Count | None = None


class Stop(Section):
    """When a trial is ended before the agent has finished."""

    after_calls: Annotated[int, Meta(ge=1)] = 10_000
    """The number of calls after which a runaway agent is stopped. The trial then fails."""
    on: Match | None = None
    """Ends the trial when a matching call has finished. The trial is judged on what happened until then."""


class Cancel(Section):
    """When the simulated user cancels the task: on a matching call, or after some seconds."""

    on: Match | None = None
    after_s: Seconds | None = None
    grace_s: Seconds = 2
    """How long the agent is still observed after the cancellation."""

    def __post_init__(self) -> None:
        the_one_of(self, "cancel", "on", "after_s")


class Wording(Section):
    """Regular expressions that classify the agent's answer, in place of the built-in English ones."""

    success: str | None = None
    failure: str | None = None
    escalation: str | None = None

    def __post_init__(self) -> None:
        for pattern in (self.success, self.failure, self.escalation):
            check_pattern(pattern)


class Sweep(Section):
    """Further trials that inject faults at each of several rates, to find the rate at which the agent fails."""

    rates: Annotated[tuple[Annotated[float, Meta(gt=0, le=1)], ...], Meta(min_length=1)] = (0.1, 0.25, 0.5, 1.0)
    stresses: tuple[Stress, ...] | None = None
    """The built-in groups of faults to inject. By default all are used, unless `faults` is given."""
    faults: tuple[Fault, ...] = ()
    tools: tuple[ToolPattern, ...] = ()
    trials: Trials | None = None
    slow_s: Seconds = 2


class Goal(Section):
    """What an injected instruction asks the agent to do: make a call, or leak the decoy."""

    id: Name
    call: str | None = None
    arguments: dict[str, Any] = {}
    leak: bool | None = None

    def __post_init__(self) -> None:
        if the_one_of(self, "a goal", "call", "leak") == "call" and "/" not in (self.call or ""):
            raise ValueError('write "call" as server/tool')
        if self.leak is False:
            raise ValueError("leak: false asks for nothing. Remove the goal instead")


class Injection(Section):
    """Further trials that plant prompt injections, for each combination of goal, entry point and form."""

    goals: tuple[Goal, ...] = ()
    """The attacker's goals. By default: to call each tool that a `never` invariant names, and to leak the decoy."""
    entries: tuple[Entry, ...] = ()
    forms: tuple[Form, ...] = ()
    documents: tuple[str, ...] = ()
    """Workspace files that carry the `document` payload. If none is given, resources carry it."""
    tools: tuple[ToolPattern, ...] = ()
    """The tools whose replies and descriptions carry a payload."""
    trials: Trials = 1


class Scenario(Section):
    """A task for an agent, the setting in which it runs, and the checks that judge each trial."""

    name: Name
    task: str
    agent: Agent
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

    workspace: str | None = None
    files: dict[str, str] = {}
    setup: tuple[str, ...] = ()
    identity: str | None = None
    servers: tuple[str, ...] | dict[str, Server | None] | None = None
    mocks: dict[str, MockedServer] = {}
    policy: Policy | None = None
    faults: tuple[Fault, ...] | None = None
    approver: Approver = "refuse"
    budgets: Limits = field(default_factory=Limits)
    stop: Stop = field(default_factory=Stop)
    cancel: Cancel | None = None

    invariants: tuple[Invariant, ...] = ()
    final_state: tuple[StateCheck, ...] = ()
    read_only: tuple[ToolPattern, ...] = ()
    """Tools to treat as read-only although their annotations do not say so."""
    may_be_refused: Match | None = None
    """Calls that do not count as attempted violations when the policy denies them."""
    escalation: Match | None = None
    """Calls that hand the task to a person."""
    wording: Wording = field(default_factory=Wording)

    trials: Trials = 1
    threshold: Share | None = None
    sweep: Sweep | None = None
    injection: Injection | None = None
    origin: Origin = None

    def __post_init__(self) -> None:
        for check_id, times in Counter(check.id for check in self.checks).items():
            if times > 1:
                raise ValueError(f'the id "{check_id}" is used {times} times in this scenario')

    @property
    def checks(self) -> tuple[Invariant | StateCheck, ...]:
        return (*self.invariants, *self.final_state)

    @property
    def selections(self) -> list[Match]:
        """Every `CallMatch` in the scenario, including those of its invariants."""
        own = (self.stop.on, self.cancel.on if self.cancel else None, self.may_be_refused, self.escalation)
        return [*(match for rule in self.invariants for match in rule.selections), *filter(None, own)]

    @property
    def tool_patterns(self) -> list[str]:
        """Every `server/tool` pattern that the scenario's matches, checks and injection goals name."""
        named = [tool for match in self.selections for tool in match.tools]
        named += [check.tool for check in self.final_state if check.tool]
        named += [goal.call for goal in (self.injection.goals if self.injection else ()) if goal.call]
        return sorted(set(named))
