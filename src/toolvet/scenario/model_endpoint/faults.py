"""Decide which requests to the model get a fault. The choice depends only on the seed and the request's number."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from toolvet.config.scenario_model import ModelFault


class ModelFaultPlan:
    """Draws the faults of one trial."""

    def __init__(self, faults: Sequence[ModelFault], seed: int) -> None:
        self._faults = faults
        self._seed = seed
        self._times_injected: Counter[int] = Counter()

    def draw(self, request: int) -> ModelFault | None:
        for index, fault in enumerate(self._faults):
            is_due = request > fault.after and (fault.times is None or self._times_injected[index] < fault.times)
            if is_due and Random(f"{self._seed}/model/{index}/{request}").random() < fault.probability:
                self._times_injected[index] += 1
                return fault
        return None
