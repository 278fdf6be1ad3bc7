"""Notice that a file was edited."""

import asyncio
import time
from pathlib import Path

SETTLE_S = 0.25
_QUIET_S = 0.01


class Watched:
    """Detects changes to a file by its change time, size and inode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._quiet_until = 0.0
        self._taken = self._stamp()

    def has_changed(self) -> bool:
        """Whether the file has changed since `consume_change`.

        After a negative answer the file is not checked again for a moment. No edit is delayed by that, since an edit
        counts only once it has settled.
        """
        if (now := time.monotonic()) < self._quiet_until:
            return False
        changed = self._stamp() != self._taken
        self._quiet_until = 0.0 if changed else now + _QUIET_S
        return changed

    async def settle(self) -> None:
        """Wait until the file has stopped changing. Half of a policy can be valid, and lack the rule that denies."""
        while (stamp := self._stamp()) and time.time() - stamp[0] / 1e9 < SETTLE_S:
            await asyncio.sleep(SETTLE_S)
            if self._stamp() == stamp:
                return

    def take(self) -> bool:
        """Return whether the file has changed since the last call. Call this just before reading the file."""
        before, self._taken = self._taken, self._stamp()
        return before != self._taken

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ctime_ns, status.st_size, status.st_ino
