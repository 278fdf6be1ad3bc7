"""The server is stopped during a call, which ends its other open calls and loses what it held in memory."""

from toolvet.core.wire import Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class Crash(FaultKind, frozen=True):
    needs_process = True
    when: str = "after"

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        detail = "the server crashed"
        outcome = chosen.fail_before(detail) if self.when == "before" else await chosen.fail_after(detail)
        if chosen.injected:
            await chosen.stop_server()
        return outcome
