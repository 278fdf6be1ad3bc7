"""Deliver the stored alerts to one channel, in order and at least once."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from filelock import FileLock, Timeout

from toolvet.contract.watch.history import HealthHistory
from toolvet.core.notify import DeliveryError, NotificationChannel
from toolvet.core.timeouts import wait_for

FIRST_RETRY_S = 1.0
MAX_RETRY_S = 300.0


class AlertSender:
    """Sends undelivered alerts to one channel, and retries with exponential backoff."""

    def __init__(
        self,
        history: HealthHistory,
        channel: NotificationChannel,
        channel_keys: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        self.failure: str | None = None
        """Why the last attempt failed."""
        self._history = history
        self._channel = channel
        self._channel_keys = channel_keys
        self._warn = warn
        self._wakeup = asyncio.Event()
        self._final_attempt = False
        # Runs from cron can overlap. Unlike a flag in the database, a file lock is released if its holder is killed.
        self._file_lock = FileLock(f"{history.path}.{channel.key}.lock", timeout=0)

    def wake(self, *, final_attempt: bool = False) -> None:
        """Make `run` try to send now. After a final attempt, `run` returns."""
        self._final_attempt = final_attempt
        self._wakeup.set()

    async def run(self) -> None:
        """Send alerts until the final attempt. Any that remain stay stored for the next watcher."""
        pause_s = FIRST_RETRY_S
        while True:
            final_attempt = self._final_attempt
            self._wakeup.clear()
            all_sent = await self._send_undelivered()
            if final_attempt:
                return
            with suppress(TimeoutError):
                await wait_for(self._wakeup.wait(), None if all_sent else pause_s)
            pause_s = FIRST_RETRY_S if all_sent else min(2 * pause_s, MAX_RETRY_S)

    async def _send_undelivered(self) -> bool:
        """Send this channel's undelivered alerts, and return whether all were sent."""
        try:
            with self._file_lock:
                while alerts := self._history.undelivered(self._channel.key):
                    await self._channel.send(alerts[0])
                    self._history.mark_delivered(alerts[0], self._channel.key)
                    self._history.mark_finished(self._channel_keys)
        except Timeout:
            return False
        except DeliveryError as error:
            if self.failure != str(error):
                self._warn(f"An alert could not be sent, and will be tried again: {error}.")
            self.failure = str(error)
            return False
        self.failure = None
        return True
