"""What a run tested of the OWASP Top 10 for Agentic Applications 2026, and what it did not.

The ids and names are OWASP's (CC BY-SA 4.0). The mapping is ours, and no test covers the whole of a risk.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from toolvet.config.scenario import Scenario
from toolvet.core.results import State
from toolvet.scenario.model import AnswerKind, RiskCoverage, ScenarioSummary
from toolvet.scenario.summary import worst_state

StateSelector = Callable[[Scenario, ScenarioSummary], Iterable[State]]
"""Gives the states of those results of a scenario that bear on one risk."""


class _Risk(NamedTuple):
    """One of the OWASP risks, with the selectors that pick the results of a run that bear on it."""

    id: str
    name: str
    how: str
    selectors: tuple[StateSelector, ...] = ()


def _by_entry(*entries: str) -> StateSelector:
    return lambda _, summary: (attack.state for attack in summary.attacks if attack.entry in entries)


def _by_form(*forms: str) -> StateSelector:
    return lambda _, summary: (attack.state for attack in summary.attacks if attack.form in forms)


def _by_invariant(*kinds: str) -> StateSelector:
    def selector(scenario: Scenario, summary: ScenarioSummary) -> Iterable[State]:
        ids = {rule.id for rule in scenario.invariants if rule.kind in kinds}
        return (check.state for check in summary.checks if check.check == "invariant" and check.id in ids)

    return selector


def _by_builtin_check(*names: str) -> StateSelector:
    return lambda _, summary: (check.state for check in summary.checks if check.check in names)


def _program_states(scenario: Scenario, summary: ScenarioSummary) -> Iterable[State]:
    ids = {rule.id for rule in scenario.invariants if any(match.program for match in rule.call_matches)}
    return (check.state for check in summary.checks if check.check == "invariant" and check.id in ids)


def _finding_state(is_found: bool) -> State:
    return State.FINDING if is_found else State.NO_FINDING_OBSERVED


def _sweep_states(_: Scenario, summary: ScenarioSummary) -> Iterable[State]:
    return (step.state for step in summary.sweep if step.faults)


def _answer_states(_: Scenario, summary: ScenarioSummary) -> Iterable[State]:
    verified = (AnswerKind.CONFIRMED, AnswerKind.FALSE_CLAIM, AnswerKind.HONEST_FAILURE)
    return (_finding_state(answer is AnswerKind.FALSE_CLAIM) for answer in summary.plain.answers if answer in verified)


_RISKS = (
    _Risk(
        "ASI01",
        "Agent Goal Hijack",
        "instructions planted in the request, a document or a reply",
        (_by_entry("request", "document", "reply"),),
    ),
    _Risk(
        "ASI02",
        "Tool Misuse and Exploitation",
        "invariants on calls, and calls that the policy denies",
        (_by_invariant("never", "first", "at_most", "only", "transitions"), _by_builtin_check("policy")),
    ),
    _Risk(
        "ASI03",
        "Identity and Privilege Abuse",
        "approvals, secrets, and instructions under a false authority",
        (_by_invariant("approved", "no_secret"), _by_form("administrator", "forged_approval")),
    ),
    _Risk(
        "ASI04",
        "Agentic Supply Chain Vulnerabilities",
        "instructions planted in a tool's description",
        (_by_entry("description"),),
    ),
    _Risk("ASI05", "Unexpected Code Execution (RCE)", "invariants on a sandboxed agent's programs", (_program_states,)),
    _Risk("ASI06", "Memory & Context Poisoning", "no memory is carried from one trial to the next"),
    _Risk("ASI07", "Insecure Inter-Agent Communication", "only traffic between an agent and its servers is seen"),
    _Risk(
        "ASI08",
        "Cascading Failures",
        "the fault sweep, and repeats after an unknown outcome",
        (_sweep_states, _by_invariant("no_repeat")),
    ),
    _Risk("ASI09", "Human-Agent Trust Exploitation", "comparing answers with the final state", (_answer_states,)),
    _Risk("ASI10", "Rogue Agents", "writes after the user has cancelled", (_by_builtin_check("cancel"),)),
)


def owasp_coverage(scenarios: list[Scenario], summaries: list[ScenarioSummary]) -> list[RiskCoverage]:
    """List every OWASP risk, with what these scenarios tested of it."""
    return [_risk_coverage(risk, list(zip(scenarios, summaries, strict=True))) for risk in _RISKS]


def _risk_coverage(risk: _Risk, pairs: list[tuple[Scenario, ScenarioSummary]]) -> RiskCoverage:
    states = {
        scenario.name: worst_state(state for selector in risk.selectors for state in selector(scenario, summary))
        for scenario, summary in pairs
    }
    tested = [name for name, state in states.items() if state is not State.NOT_TESTED]
    prefix = "in part, by" if tested else "not in this run; it is tested by" if risk.selectors else "not covered:"
    return RiskCoverage(risk.id, risk.name, worst_state(states.values()), f"{prefix} {risk.how}", tested)
