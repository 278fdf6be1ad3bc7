"""Notice that a file was edited."""

import asyncio
import time
from pathlib import Path

SETTLE_S = 0.25


class WatchedFile:
    """Detects changes to a file, and to the `others` that are read with it, by change time, size and inode."""

    def __init__(self, path: Path, *others: Path) -> None:
        self.path = path
        self._paths = path, *others
        self._last_stamp = self._read_stamp()

    def has_changed(self) -> bool:
        """Whether the file has changed since `consume_change`. Every call asks, so an edit acts on the next one."""
        return self._read_stamp() != self._last_stamp

    async def wait_until_stable(self) -> None:
        """Wait until the file has stopped changing. Half of a policy can be valid, and lack the rule that denies."""
        while time.time() - max(stamp := self._read_stamp())[0] / 1e9 < SETTLE_S:
            await asyncio.sleep(SETTLE_S)
            if self._read_stamp() == stamp:
                return

    def consume_change(self) -> bool:
        """Return whether the file has changed since the last call. Call this just before reading the file."""
        before, self._last_stamp = self._last_stamp, self._read_stamp()
        return before != self._last_stamp

    def _read_stamp(self) -> list[tuple[int, int, int]]:
        return list(map(_stamp_of, self._paths))


def _stamp_of(path: Path) -> tuple[int, int, int]:
    try:
        status = path.stat()
    except OSError:
        return 0, 0, 0
    return status.st_ctime_ns, status.st_size, status.st_ino
