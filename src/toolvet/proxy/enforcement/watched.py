"""Notice that a file was edited, at the cost of one `stat`."""

import asyncio
import os
import time
from pathlib import Path

SETTLE_S = 0.25


class Watched:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = os.fsencode(path)
        self._taken = self._stamp()

    def has_changed(self) -> bool:
        return self._stamp() != self._taken

    async def settle(self) -> None:
        """Wait until nobody is writing it. Half of a policy can be valid, and lack the rule that denies."""
        while (stamp := self._stamp()) and time.time() - stamp[0] / 1e9 < SETTLE_S:
            await asyncio.sleep(SETTLE_S)
            if self._stamp() == stamp:
                return

    def take(self) -> bool:
        """Whether it has changed since the last time. Call it just before reading."""
        before, self._taken = self._taken, self._stamp()
        return before != self._taken

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._name)  # noqa: PTH116 (this is on every call's path, and pathlib doubles its cost)
        except OSError:
            return None
        return status.st_ctime_ns, status.st_size, status.st_ino
