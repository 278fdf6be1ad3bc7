"""Deliver the stored alerts to one channel, in order and at least once."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from filelock import FileLock, Timeout

from toolvet.monitor.history import History
from toolvet.notify import Channel, DeliveryError

FIRST_RETRY_S = 1.0
LONGEST_RETRY_S = 300.0


class Courier:
    """Sends undelivered alerts to one channel, and retries with exponential backoff."""

    def __init__(
        self, history: History, channel: Channel, all_keys: Collection[str], warn: Callable[[str], None]
    ) -> None:
        self.failure: str | None = None
        """Why the last attempt failed."""
        self._history = history
        self._channel = channel
        self._all_keys = all_keys
        self._warn = warn
        self._news = asyncio.Event()
        self._last_round = False
        # Runs from cron can overlap. Unlike a flag in the database, a file lock is released if its holder is killed.
        self._turn = FileLock(f"{history.path}.{channel.key}.lock", timeout=0)

    def wake(self, *, last_round: bool = False) -> None:
        """Make `run` try to send now. After a final attempt, `run` returns."""
        self._last_round = last_round
        self._news.set()

    async def run(self) -> None:
        """Send alerts until the final attempt. Any that remain stay stored for the next watcher."""
        pause_s = FIRST_RETRY_S
        while True:
            last_round = self._last_round
            self._news.clear()
            done = await self._round()
            if last_round:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), None if done else pause_s)
            pause_s = FIRST_RETRY_S if done else min(2 * pause_s, LONGEST_RETRY_S)

    async def _round(self) -> bool:
        """Send this channel's undelivered alerts, and return whether all were sent."""
        try:
            with self._turn:
                while waiting := self._history.waiting(self._channel.key):
                    await self._channel.send(waiting[0])
                    self._history.delivered(waiting[0], self._channel.key)
                    self._history.settle(self._all_keys)
        except Timeout:
            return False
        except DeliveryError as error:
            if self.failure != str(error):
                self._warn(f"An alert could not be sent, and will be tried again: {error}.")
            self.failure = str(error)
            return False
        self.failure = None
        return True
