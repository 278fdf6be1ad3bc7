"""The call never reaches the server, and the client waits until it gives up."""

from toolvet.core.wire import Outcome
from toolvet.proxy.faults.base import NO_REPLY, ChosenRequest, FaultKind


class Timeout(FaultKind, frozen=True):
    async def inject(self, chosen: ChosenRequest) -> Outcome:
        return chosen.fail_before("the call was held back, and gets no reply", NO_REPLY)
