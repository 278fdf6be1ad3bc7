"""The call never reaches the server, and the client waits until it gives up."""

from toolvet.faults.base import SILENCE, Hit, Injection
from toolvet.wire import Outcome


class Timeout(Injection, frozen=True):
    async def strike(self, hit: Hit) -> Outcome:
        return hit.instead("the call was held back, and gets no reply", SILENCE)
