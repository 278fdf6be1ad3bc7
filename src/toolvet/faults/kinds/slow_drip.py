"""The reply comes whole and unchanged, but a few bytes at a time."""

from msgspec import structs

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Delivery, Outcome, Replied


class SlowDrip(Injection, frozen=True):
    seconds: float = 5.0

    async def strike(self, hit: Hit) -> Outcome:
        outcome = await hit.forward()
        if not isinstance(outcome, Replied):
            return outcome
        hit.record(f"the reply is spread over {self.seconds:g} s")
        return Replied(outcome.message, structs.replace(outcome.delivery or Delivery(), drip_s=self.seconds))
