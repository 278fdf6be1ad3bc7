"""The `must` invariant: a matching call reaches its server and succeeds there."""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.invariants.visibility import require_known_outcomes
from toolvet.scenario.matching import describe_match
from toolvet.scenario.model import Failure, FailureKind
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    attempts = trajectory.select(invariant.must)
    if not any(call.succeeded for call in attempts):
        require_known_outcomes([call for call in attempts if call.reply is None], trajectory)
        evidence = [call.evidence for call in attempts] or trajectory.answer_evidence
        problem = "never succeeded" if attempts else "was never made"
        yield Failure(
            FailureKind.OMISSION, f"the required call of {describe_match(invariant.must)} {problem}", tuple(evidence)
        )
