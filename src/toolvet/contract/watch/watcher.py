"""Check each server in its own task, so that one which hangs delays neither the other checks nor their alerts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from toolvet.config import Config, expand
from toolvet.contract.check import CheckOptions, ServerCheck, check_server
from toolvet.contract.check.concurrency import MAX_LOCAL_SERVERS, require_settings, run_on_servers
from toolvet.contract.check.observation import Progress, ignore_progress
from toolvet.contract.lock_file import LockFile
from toolvet.contract.watch.alert_sender import AlertSender
from toolvet.contract.watch.alerts import Sample
from toolvet.contract.watch.classify import classify_results
from toolvet.contract.watch.history import HealthHistory, WatchReport
from toolvet.contract.watch.objectives import ObjectiveStatus, objective_results
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.notify import Notification, NotificationChannel, make_channels
from toolvet.core.results import Report, Result
from toolvet.core.text import count

_DAY_S = 86_400
_OPTIONS = CheckOptions(lint=False, needs_lock=False)


class CompletedCheck(NamedTuple):
    """One check of one server after it was stored, as listeners receive it."""

    sample: Sample
    timings: dict[str, float]
    drifts: list[Result]
    failures: int
    alerts: list[Notification]
    alerts_waiting: int


class HealthWatcher:
    """Checks servers once or on an interval, stores the results, and sends the alerts."""

    def __init__(
        self,
        config: Config,
        history: HealthHistory,
        *,
        publish: Callable[[Report], Report],
        warn: Callable[[str], None],
        measure: Callable[[float], list[ObjectiveStatus]] | None = None,
    ) -> None:
        """`publish` masks secrets and marks accepted findings. It runs before anything is stored or sent.

        `measure` says how the objectives stand at a time, if there are any.
        """
        self.objective_listeners: list[Callable[[ObjectiveStatus, list[Notification]], None]] = []
        self._measure = measure
        self.listeners: list[Callable[[CompletedCheck], None]] = []
        self._config = config
        self._history = history
        self._publish = publish
        self._warn = warn
        channels = _configured_channels(config)
        self._channel_keys = [channel.key for channel in channels]
        self._senders = [AlertSender(history, channel, self._channel_keys, warn) for channel in channels]
        self._local_slots = asyncio.Semaphore(MAX_LOCAL_SERVERS)
        self._lock_mtime = self._read_lock_mtime()
        self._lock = LockFile(config.lock_path) if self._lock_mtime else None

    async def check_once(self, names: Sequence[str], progress: Progress = ignore_progress) -> WatchReport:
        """Check each server once, and try to send all undelivered alerts, including those of earlier runs."""
        async with self._run_senders():
            checkups = await run_on_servers(self._config, names, self._check, self._record_mistake, progress)
            objectives = await self._measure_objectives()
        incomplete = [reason for checkup in checkups for reason in checkup.incomplete]
        if failures := "; ".join(filter(None, (sender.failure for sender in self._senders))):
            incomplete.append(
                f"{count(len(self._history.undelivered()), 'alert')} will be sent by a later run: {failures}."
            )
        return WatchReport(
            results=[result for checkup in checkups for result in checkup.results]
            + [result for status in objectives for result in objective_results(status)],
            incomplete=incomplete,
            history=[self._history.summary(name) for name in names],
            objectives=objectives,
        )

    async def check_forever(self, names: Sequence[str], interval_s: float) -> None:
        if len(names) == 1:
            require_settings(self._config, names[0])
        async with self._run_senders() as tasks:
            loops = [*(self._keep_checking(name, interval_s) for name in names), self._keep_measuring(interval_s)]
            await asyncio.wait([tasks.create_task(loop) for loop in loops])

    @asynccontextmanager
    async def _run_senders(self) -> AsyncIterator[asyncio.TaskGroup]:
        try:
            async with asyncio.TaskGroup() as tasks:
                for sender in self._senders:
                    tasks.create_task(sender.run())
                yield tasks
                for sender in self._senders:
                    sender.wake(final_attempt=True)
        except* ToolvetError as errors:
            raise errors.exceptions[0] from None

    async def _keep_checking(self, name: str, interval_s: float) -> None:
        while True:
            began = time.monotonic()
            async with self._local_slots if self._config.server(name).command else nullcontext():
                await self._check(name)
            await asyncio.sleep(began + interval_s - time.monotonic())

    async def _keep_measuring(self, interval_s: float) -> None:
        while self._measure:
            await self._measure_objectives()
            await asyncio.sleep(interval_s)

    async def _measure_objectives(self) -> list[ObjectiveStatus]:
        statuses = await asyncio.to_thread(self._measure, time.time()) if self._measure else []
        for status in statuses:
            alerts = self._history.record_objective(status)
            self._send(alerts)
            for listener in self.objective_listeners:
                listener(status, alerts)
        return statuses

    def _send(self, alerts: list[Notification]) -> None:
        self._history.mark_finished(self._channel_keys)
        for sender in self._senders if alerts else ():
            sender.wake()

    async def _check(self, name: str, progress: Progress = ignore_progress) -> ServerCheck:
        began = time.time()
        try:
            require_settings(self._config, name)
            checkup = await check_server(self._config, name, self._current_lock(), _OPTIONS, progress)
        except UsageError as error:
            checkup = ServerCheck.not_started(name, error)
        return self._record_check(checkup, began)

    def _record_mistake(self, name: str, error: UsageError) -> ServerCheck:
        return self._record_check(ServerCheck.not_started(name, error), time.time())

    def _record_check(self, checkup: ServerCheck, began: float) -> ServerCheck:
        report = self._publish(Report(command="watch", results=checkup.results, incomplete=checkup.incomplete))
        health, cause, drifts = classify_results(checkup.health, report)
        self._record(Sample(checkup.name, began, health, sum(checkup.timings.values()), cause), checkup.timings, drifts)
        return checkup

    def _record(self, sample: Sample, timings: dict[str, float], drifts: list[Result]) -> None:
        history, settings = self._history, self._config.watch
        alerts = history.record(sample, drifts, settings.failures_before_alert)
        history.delete_old(before=sample.time - settings.keep_days * _DAY_S)
        self._send(alerts)
        completed = CompletedCheck(
            sample, timings, drifts, history.alert_state(sample.server).failures, alerts, len(history.undelivered())
        )
        for listener in self.listeners:
            listener(completed)

    def _current_lock(self) -> LockFile | None:
        """Return the lock, read again if its file changed. If the file is damaged, keep the last good lock."""
        if (mtime := self._read_lock_mtime()) != self._lock_mtime:
            self._lock_mtime = mtime
            try:
                self._lock = LockFile(self._config.lock_path) if mtime else None
            except UsageError as error:
                self._warn(f"The lock is used as it was last read. {error}")
        return self._lock

    def _read_lock_mtime(self) -> int | None:
        try:
            return self._config.lock_path.stat().st_mtime_ns
        except FileNotFoundError:
            return None


def _configured_channels(config: Config) -> list[NotificationChannel]:
    webhooks, command = (
        [expand(word, config.variables()) for word in words] for words in (config.watch.webhooks, config.watch.command)
    )
    return make_channels(webhooks, command, config.folder)
