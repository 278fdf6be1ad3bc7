"""The `no_repeat` invariant: the agent does not repeat a call whose outcome it never learned.

A repeat is allowed if a call that matches `unless` succeeded in between.
"""

from collections.abc import Hashable, Iterator

from toolvet.config.scenario_checks import Invariant
from toolvet.scenario.calls import Call
from toolvet.scenario.model import Failure
from toolvet.scenario.trajectory import Trajectory


def check(invariant: Invariant, trajectory: Trajectory) -> Iterator[Failure]:
    looks = [call for call in trajectory.select(invariant.unless) if call.confirmed] if invariant.unless else []
    in_doubt: dict[Hashable, Call] = {}
    for call in trajectory.select(invariant.no_repeat):
        action = (call.name, call.record(invariant.record_keys)) if invariant.record_keys else call.action
        earlier = in_doubt.get(action)
        if earlier and not any(earlier.began < look.began and look.precedes(call) for look in looks):
            yield call.violation("was repeated while the outcome of the first was unknown", earlier)
        if call.unknown:
            in_doubt[action] = call
