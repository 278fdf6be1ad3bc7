"""The server gets the call twice, as from a gateway that retries. The client gets the second reply."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Outcome, Replied


class DuplicateCall(Injection, frozen=True):
    async def strike(self, hit: Hit) -> Outcome:
        first = await hit.forward()
        if not isinstance(first, Replied):
            return first
        hit.record("the call is delivered a second time")
        second = await hit.forward()
        return second if isinstance(second, Replied) else first
