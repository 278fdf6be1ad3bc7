"""Notice that a file was edited."""

import asyncio
import time
from pathlib import Path

SETTLE_S = 0.25


class WatchedFile:
    """Detects changes to a file by its change time, size and inode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_stamp = self._read_stamp()

    def has_changed(self) -> bool:
        """Whether the file has changed since `consume_change`. Every call asks, so an edit acts on the next one."""
        return self._read_stamp() != self._last_stamp

    async def wait_until_stable(self) -> None:
        """Wait until the file has stopped changing. Half of a policy can be valid, and lack the rule that denies."""
        while (stamp := self._read_stamp()) and time.time() - stamp[0] / 1e9 < SETTLE_S:
            await asyncio.sleep(SETTLE_S)
            if self._read_stamp() == stamp:
                return

    def consume_change(self) -> bool:
        """Return whether the file has changed since the last call. Call this just before reading the file."""
        before, self._last_stamp = self._last_stamp, self._read_stamp()
        return before != self._last_stamp

    def _read_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ctime_ns, status.st_size, status.st_ino
