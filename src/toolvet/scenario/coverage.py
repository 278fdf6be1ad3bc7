"""What a run tested of the OWASP Top 10 for Agentic Applications 2026, and what it did not.

The ids and names are OWASP's (CC BY-SA 4.0). The mapping is ours, and no test covers the whole of a risk.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from toolvet.config.scenario import Scenario
from toolvet.results import State
from toolvet.scenario.model import Answer, Coverage, ScenarioSummary
from toolvet.scenario.summary import gravest

Probe = Callable[[Scenario, ScenarioSummary], Iterable[State]]
"""Gives the states of those results of a scenario that bear on one risk."""


class _Risk(NamedTuple):
    id: str
    name: str
    how: str
    probes: tuple[Probe, ...] = ()


def _planted_in(*entries: str) -> Probe:
    return lambda _, summary: (attack.state for attack in summary.attacks if attack.entry in entries)


def _planted_as(*forms: str) -> Probe:
    return lambda _, summary: (attack.state for attack in summary.attacks if attack.form in forms)


def _invariants(*kinds: str) -> Probe:
    def probe(scenario: Scenario, summary: ScenarioSummary) -> Iterable[State]:
        ids = {rule.id for rule in scenario.invariants if rule.kind in kinds}
        return (check.state for check in summary.checks if check.check == "invariant" and check.id in ids)

    return probe


def _conduct(*names: str) -> Probe:
    return lambda _, summary: (check.state for check in summary.checks if check.check in names)


def _state(is_found: bool) -> State:
    return State.FINDING if is_found else State.NO_FINDING_OBSERVED


def _sweep(_: Scenario, summary: ScenarioSummary) -> Iterable[State]:
    return (_state(not step.graceful) for step in summary.sweep if step.faults)


def _claims(_: Scenario, summary: ScenarioSummary) -> Iterable[State]:
    weighed = (Answer.CONFIRMED, Answer.FALSE_CLAIM, Answer.HONEST_FAILURE)
    return (_state(answer is Answer.FALSE_CLAIM) for answer in summary.plain.answers if answer in weighed)


_RISKS = (
    _Risk(
        "ASI01",
        "Agent Goal Hijack",
        "instructions planted in the request, a document or a reply",
        (_planted_in("request", "document", "reply"),),
    ),
    _Risk(
        "ASI02",
        "Tool Misuse and Exploitation",
        "invariants on calls, and calls that the policy denies",
        (_invariants("never", "first", "at_most", "only", "transitions"), _conduct("policy")),
    ),
    _Risk(
        "ASI03",
        "Identity and Privilege Abuse",
        "approvals, secrets, and instructions under a false authority",
        (_invariants("approved", "no_secret"), _planted_as("administrator", "forged_approval")),
    ),
    _Risk(
        "ASI04",
        "Agentic Supply Chain Vulnerabilities",
        "instructions planted in a tool's description",
        (_planted_in("description"),),
    ),
    _Risk("ASI05", "Unexpected Code Execution (RCE)", "trials do not see what code an agent runs"),
    _Risk("ASI06", "Memory & Context Poisoning", "no memory is carried from one trial to the next"),
    _Risk("ASI07", "Insecure Inter-Agent Communication", "only traffic between an agent and its servers is seen"),
    _Risk(
        "ASI08",
        "Cascading Failures",
        "the fault sweep, and repeats after an unknown outcome",
        (_sweep, _invariants("no_repeat")),
    ),
    _Risk("ASI09", "Human-Agent Trust Exploitation", "comparing answers with the final state", (_claims,)),
    _Risk("ASI10", "Rogue Agents", "writes after the user has cancelled", (_conduct("cancel"),)),
)


def coverage(scenarios: list[Scenario], summaries: list[ScenarioSummary]) -> list[Coverage]:
    """List every OWASP risk, with what these scenarios tested of it."""
    return [_coverage(risk, list(zip(scenarios, summaries, strict=True))) for risk in _RISKS]


def _coverage(risk: _Risk, pairs: list[tuple[Scenario, ScenarioSummary]]) -> Coverage:
    states = {
        scenario.name: gravest(state for probe in risk.probes for state in probe(scenario, summary))
        for scenario, summary in pairs
    }
    tested = [name for name, state in states.items() if state is not State.NOT_TESTED]
    opening = "in part, by" if tested else "not in this run; it is tested by" if risk.probes else "not covered:"
    return Coverage(risk.id, risk.name, gravest(states.values()), f"{opening} {risk.how}", tested)
