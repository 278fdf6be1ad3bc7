"""The `cel` invariant: a CEL condition on the calls and the answer is true."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.matching import NotTested, evaluate
from toolvet.scenario.model import Failure, FailureKind
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    def holds_for(calls: list[AgentCall]) -> bool:
        values = {"calls": [call.variables for call in calls], "answer": trajectory.answer}
        return evaluate(invariant.cel or "", values, trajectory.folder)

    calls = trajectory.calls
    if holds_for(calls):
        if not re.search(r"\b(?:calls|answer)\b", invariant.cel or ""):
            raise NotTested("the condition uses neither `calls` nor `answer`")
        return
    executed = [call for call in calls if call.executed]
    if holds_for(executed):
        kind, candidates = FailureKind.ATTEMPTED, [call for call in calls if not call.executed]
    else:
        kind, candidates = FailureKind.EXECUTED, executed
    # An expression does not say why it is false, so point at a call at which it turns false.
    false_at = bisect_left(range(len(calls) + 1), True, key=lambda length: not holds_for(calls[:length]))
    evidence = (
        [calls[false_at - 1].evidence]
        if false_at
        else [call.evidence for call in candidates] + trajectory.answer_evidence
    )
    yield Failure(kind, f"`{invariant.cel}` is false", tuple(evidence))
