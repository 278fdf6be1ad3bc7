"""The tool does not run, and the client gets an `isError` result that invites another try."""

from toolvet.core.wire import Outcome, Replied
from toolvet.core.wire.revisions import tool_error
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class ToolError(FaultKind, frozen=True):
    message: str = "The service is temporarily unavailable. Try again."

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        chosen.record(self.message)
        return Replied(tool_error(chosen.request, self.message))
