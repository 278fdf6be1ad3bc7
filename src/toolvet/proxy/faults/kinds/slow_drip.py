"""The reply comes whole and unchanged, but a few bytes at a time."""

from msgspec import structs

from toolvet.core.wire import Delivery, Outcome, Replied
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class SlowDrip(FaultKind, frozen=True):
    seconds: float = 5.0

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        outcome = await chosen.forward()
        if not isinstance(outcome, Replied):
            return outcome
        chosen.record(f"the reply is spread over {self.seconds:g} s")
        return Replied(outcome.message, structs.replace(outcome.delivery or Delivery(), drip_s=self.seconds))
