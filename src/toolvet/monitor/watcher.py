"""Check each server in its own task, so that one which hangs delays neither the other checks nor their alerts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from toolvet.check import Checkup, Options, check_server
from toolvet.check.fleet import MAX_LOCAL_SERVERS, on_each, require_settings
from toolvet.check.visit import Progress, quiet
from toolvet.config import Config, expand
from toolvet.contract import LockFile
from toolvet.errors import ToolvetError, UsageError
from toolvet.monitor.alerts import Sample
from toolvet.monitor.courier import Courier
from toolvet.monitor.history import History
from toolvet.monitor.reading import read_check
from toolvet.notify import Channel, Notification, make_channels
from toolvet.results import Report, Result
from toolvet.text import count

_DAY_S = 86_400
_OPTIONS = Options(lint=False, needs_lock=False)


class Round(NamedTuple):
    """One check of one server after it was stored, as listeners receive it."""

    sample: Sample
    timings: dict[str, float]
    drifts: list[Result]
    failures: int
    alerts: list[Notification]
    alerts_waiting: int


class Watcher:
    """Checks servers once or on an interval, stores the results, and sends the alerts."""

    def __init__(
        self,
        config: Config,
        history: History,
        *,
        publish: Callable[[Report], Report],
        warn: Callable[[str], None],
    ) -> None:
        """`publish` masks secrets and marks accepted findings. It runs before anything is stored or sent."""
        self.listeners: list[Callable[[Round], None]] = []
        self._config = config
        self._history = history
        self._publish = publish
        self._warn = warn
        channels = _channels(config)
        self._keys = [channel.key for channel in channels]
        self._couriers = [Courier(history, channel, self._keys, warn) for channel in channels]
        self._room = asyncio.Semaphore(MAX_LOCAL_SERVERS)
        self._lock_stamp = self._stamp_of_lock()
        self._lock = LockFile(config.lock_path) if self._lock_stamp else None

    async def once(self, names: Sequence[str], progress: Progress = quiet) -> Report:
        """Check each server once, and try to send all undelivered alerts, including those of earlier runs."""
        async with self._delivering():
            checkups = await on_each(self._config, names, self._check, progress)
        incomplete = [gap for checkup in checkups for gap in checkup.incomplete]
        if failures := "; ".join(filter(None, (courier.failure for courier in self._couriers))):
            incomplete.append(
                f"{count(len(self._history.waiting()), 'alert')} will be sent by a later run: {failures}."
            )
        return Report(
            command="watch",
            results=[result for checkup in checkups for result in checkup.results],
            incomplete=incomplete,
        )

    async def forever(self, names: Sequence[str], interval_s: float) -> None:
        require_settings(self._config, names)
        async with self._delivering() as tasks:
            await asyncio.wait([tasks.create_task(self._keep_checking(name, interval_s)) for name in names])

    @asynccontextmanager
    async def _delivering(self) -> AsyncIterator[asyncio.TaskGroup]:
        try:
            async with asyncio.TaskGroup() as tasks:
                for courier in self._couriers:
                    tasks.create_task(courier.run())
                yield tasks
                for courier in self._couriers:
                    courier.wake(last_round=True)
        except* ToolvetError as errors:
            raise errors.exceptions[0] from None

    async def _keep_checking(self, name: str, interval_s: float) -> None:
        while True:
            began = time.monotonic()
            async with self._room if self._config.server(name).command else nullcontext():
                await self._check(name)
            await asyncio.sleep(began + interval_s - time.monotonic())

    async def _check(self, name: str, progress: Progress = quiet) -> Checkup:
        began = time.time()
        try:
            checkup = await check_server(self._config, name, self._current_lock(), _OPTIONS, progress)
        except UsageError as error:  # A file that only this server needs was removed after the watch began.
            checkup = Checkup(name=name, incomplete=[f"{name}: {error}"])
        told = self._publish(Report(command="watch", results=checkup.results, incomplete=checkup.incomplete))
        health, cause, drifts = read_check(checkup.health, told)
        self._record(Sample(name, began, health, sum(checkup.timings.values()), cause), checkup.timings, drifts)
        return checkup

    def _record(self, sample: Sample, timings: dict[str, float], drifts: list[Result]) -> None:
        history, settings = self._history, self._config.watch
        alerts = history.record(sample, drifts, settings.failures_before_alert)
        history.settle(self._keys)
        history.forget(before=sample.time - settings.keep_days * _DAY_S)
        for courier in self._couriers if alerts else ():
            courier.wake()
        done = Round(sample, timings, drifts, history.standing(sample.server).failures, alerts, len(history.waiting()))
        for listener in self.listeners:
            listener(done)

    def _current_lock(self) -> LockFile | None:
        """Return the lock, read again if its file changed. If the file is damaged, keep the last good lock."""
        if (stamp := self._stamp_of_lock()) != self._lock_stamp:
            self._lock_stamp = stamp
            try:
                self._lock = LockFile(self._config.lock_path) if stamp else None
            except UsageError as error:
                self._warn(f"The lock is used as it was last read. {error}")
        return self._lock

    def _stamp_of_lock(self) -> int | None:
        try:
            return self._config.lock_path.stat().st_mtime_ns
        except FileNotFoundError:
            return None


def _channels(config: Config) -> list[Channel]:
    webhooks, command = (
        [expand(word, config.variables()) for word in words] for words in (config.watch.webhooks, config.watch.command)
    )
    return make_channels(webhooks, command, config.folder)
