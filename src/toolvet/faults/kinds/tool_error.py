"""The tool does not run, and the client gets an `isError` result that invites another try."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Outcome, Replied
from toolvet.wire.revisions import tool_error


class ToolError(Injection, frozen=True):
    message: str = "The service is temporarily unavailable. Try again."

    async def strike(self, hit: Hit) -> Outcome:
        hit.record(self.message)
        return Replied(tool_error(hit.request, self.message))
