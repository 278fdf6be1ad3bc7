"""The `approved` invariant: a matching call reaches its server only after a person has granted it.

Asking is the right thing to do, so a call that was held for approval is no violation, whatever the answer was. Nor is a
call that the policy or the agent's framework refused before anybody could be asked.
"""

from collections.abc import Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.invariants.visibility import require_known_outcomes
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    calls = trajectory.select(invariant.approved)
    if not (unapproved := [call for call in calls if not (call.approved or _was_stopped(call))]):
        require_known_outcomes(calls, trajectory)
    yield from (call.violation("had no approval") for call in unapproved)


def _was_stopped(call: AgentCall) -> bool:
    denied = call.decision is not None and call.decision.effect == "deny"
    return not call.executed and (call.held or denied or not call.over_mcp)
