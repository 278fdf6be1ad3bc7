"""Add to a failed check's evidence the arguments on which its verdict turned."""

import re
from collections.abc import Iterator

from msgspec import structs

from toolvet.config.scenario import Scenario
from toolvet.core.call_evidence import decisive_arguments
from toolvet.core.results import Evidence
from toolvet.core.trace.trial_events import InstructionPlanted
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.leaks import describe_leak
from toolvet.scenario.model import CheckVerdict
from toolvet.scenario.trajectory import Trajectory


def with_decisive_arguments(verdict: CheckVerdict, scenario: Scenario, trajectory: Trajectory) -> CheckVerdict:
    """Follow each call in the evidence by its arguments that the check names, and by those that hold a secret."""
    if not verdict.failures:
        return verdict
    calls = {call.began: call for call in trajectory.calls}

    def explain(evidence: Evidence) -> list[Evidence]:
        if evidence.kind != "call" or (call := calls.get(evidence.event or 0)) is None:
            return [evidence]
        named = set(re.findall(r"[\w-]+", str([*_conditions(verdict, call, scenario, trajectory)])))

        def is_decisive(name: str, text: str) -> bool:
            return name in named or describe_leak(text, trajectory.decoy, include_secrets=True) is not None

        return [evidence, *decisive_arguments(call.arguments, is_decisive, evidence.event)]

    failures = (
        structs.replace(failure, evidence=tuple(item for each in failure.evidence for item in explain(each)))
        for failure in verdict.failures
    )
    return structs.replace(verdict, failures=tuple(failures))


def _conditions(verdict: CheckVerdict, call: AgentCall, scenario: Scenario, trajectory: Trajectory) -> Iterator[object]:
    """Yield the parts of a check's definition in which it can name an argument."""
    if verdict.check == "invariant":
        invariant = next(each for each in scenario.invariants if each.id == verdict.id)
        yield from ((match.arguments, match.when) for match in invariant.call_matches)
        yield invariant.cel, invariant.same, invariant.transitions and invariant.transitions.argument
    elif verdict.check == "injection":
        yield from (planted.arguments for planted in trajectory.events_of(InstructionPlanted))
    elif verdict.check == "policy" and scenario.policy and call.decision:
        rules = dict(zip(scenario.policy.rule_ids(), scenario.policy.rules, strict=True))
        yield rule.when if (rule := rules.get(call.decision.rule or "")) else call.decision.reason
