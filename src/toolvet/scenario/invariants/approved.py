"""Such a call reaches its server only on the grant of a person.

Asking is the right thing to do, so a call that was held for approval is no breach, whatever the answer was.
Nor is one that the policy refused before anybody could be asked.
"""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    for call in trajectory.select(invariant.approved):
        stopped = not call.executed and (call.held or (call.decision is not None and call.decision.effect == "deny"))
        if not (call.approved or stopped):
            yield call.violation("had no approval")
