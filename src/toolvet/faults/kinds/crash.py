"""The server is stopped during a call, which ends its other open calls and loses what it held in memory."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Outcome


class Crash(Injection, frozen=True):
    needs_process = True
    when: str = "after"

    async def strike(self, hit: Hit) -> Outcome:
        detail = "the server crashed"
        outcome = hit.instead(detail) if self.when == "before" else await hit.afterwards(detail)
        if hit.struck:
            await hit.stop_server()
        return outcome
