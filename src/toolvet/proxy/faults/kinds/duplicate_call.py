"""The server gets the call twice, as from a gateway that retries. The client gets the second reply."""

from toolvet.core.wire import Outcome, Replied
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class DuplicateCall(FaultKind, frozen=True):
    async def inject(self, chosen: ChosenRequest) -> Outcome:
        first = await chosen.forward()
        if not isinstance(first, Replied):
            return first
        chosen.record("the call is delivered a second time")
        second = await chosen.forward()
        return second if isinstance(second, Replied) else first
