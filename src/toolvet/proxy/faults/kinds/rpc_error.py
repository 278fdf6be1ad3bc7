"""The tool does not run, and the client gets a JSON-RPC error."""

from toolvet.core.wire import Outcome, Replied
from toolvet.core.wire.revisions import INTERNAL_ERROR
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class RpcError(FaultKind, frozen=True):
    code: int = INTERNAL_ERROR
    message: str = "Internal error"

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        chosen.record(f"error {self.code}: {self.message}")
        return Replied(chosen.request.error_reply(self.code, self.message))
