"""The tool does not run, and the client gets a JSON-RPC error."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Outcome, Replied
from toolvet.wire.revisions import INTERNAL_ERROR


class RpcError(Injection, frozen=True):
    code: int = INTERNAL_ERROR
    message: str = "Internal error"

    async def strike(self, hit: Hit) -> Outcome:
        hit.record(f"error {self.code}: {self.message}")
        return Replied(hit.request.error_reply(self.code, self.message))
