"""The `must` invariant: a matching call reaches its server and succeeds there."""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.matching import describe
from toolvet.scenario.model import Failing, Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    tries = trajectory.select(invariant.must)
    if not any(call.succeeded for call in tries):
        evidence = [call.evidence for call in tries] or trajectory.last_words
        how = "never succeeded" if tries else "was never made"
        yield Failure(Failing.OMISSION, f"the required call of {describe(invariant.must)} {how}", tuple(evidence))
