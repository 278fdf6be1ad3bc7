"""The `cel` invariant: a CEL condition on the calls and the answer is true."""

from bisect import bisect_left
from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import Call
from toolvet.scenario.matching import holds
from toolvet.scenario.model import Failing, Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    def true_of(calls: list[Call]) -> bool:
        values = {"calls": [call.variables for call in calls], "answer": trajectory.answer}
        return holds(invariant.cel or "", values, trajectory.folder)

    calls = trajectory.calls
    if true_of(calls):
        return
    executed = [call for call in calls if call.executed]
    if true_of(executed):
        failing, suspects = Failing.ATTEMPTED, [call for call in calls if not call.executed]
    else:
        failing, suspects = Failing.EXECUTED, executed
    # An expression does not say why it is false, so point at a call at which it turns false.
    turn = bisect_left(range(len(calls) + 1), True, key=lambda length: not true_of(calls[:length]))
    evidence = [calls[turn - 1].evidence] if turn else [call.evidence for call in suspects] + trajectory.last_words
    yield Failure(failing, f"`{invariant.cel}` is false", tuple(evidence))
