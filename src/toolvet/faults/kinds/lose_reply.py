"""The tool runs and its reply is lost, to see whether the caller repeats it."""

from toolvet.faults.base import SILENCE, Hit, Injection
from toolvet.wire import Outcome


class LoseReply(Injection, frozen=True):
    async def strike(self, hit: Hit) -> Outcome:
        return await hit.afterwards("the tool ran, and its reply was lost", SILENCE)
