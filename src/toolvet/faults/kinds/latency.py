"""The call waits before it goes to the server."""

import asyncio

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Outcome


class Latency(Injection, frozen=True):
    seconds: float = 2.0

    async def strike(self, hit: Hit) -> Outcome:
        hit.record(f"held for {self.seconds:g} s")
        await asyncio.sleep(self.seconds)
        return await hit.forward()
