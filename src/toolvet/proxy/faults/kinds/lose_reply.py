"""The tool runs and its reply is lost, to see whether the caller repeats it."""

from toolvet.core.wire import Outcome
from toolvet.proxy.faults.base import NO_REPLY, ChosenRequest, FaultKind


class LoseReply(FaultKind, frozen=True):
    async def inject(self, chosen: ChosenRequest) -> Outcome:
        return await chosen.fail_after("the tool ran, and its reply was lost", NO_REPLY)
