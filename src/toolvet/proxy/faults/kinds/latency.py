"""The call waits before it goes to the server."""

import asyncio

from toolvet.core.wire import Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class Latency(FaultKind, frozen=True):
    seconds: float = 2.0

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        chosen.record(f"held for {self.seconds:g} s")
        await asyncio.sleep(self.seconds)
        return await chosen.forward()
