"""The `no_repeat` invariant: the agent does not repeat a call whose outcome it never learned.

A repeat is allowed if a call that matches `unless` succeeded in between.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    rechecks = [call for call in trajectory.select(invariant.unless) if call.confirmed] if invariant.unless else []
    unknown_calls: dict[Hashable, AgentCall] = {}
    for call in trajectory.select(invariant.no_repeat):
        action = (call.name, call.record_key(invariant.record_keys)) if invariant.record_keys else call.action_key
        earlier = unknown_calls.get(action)
        if earlier and not any(earlier.began < recheck.began and recheck.precedes(call) for recheck in rechecks):
            yield call.violation("was repeated while the outcome of the first was unknown", earlier)
        if call.unknown:
            unknown_calls[action] = call
