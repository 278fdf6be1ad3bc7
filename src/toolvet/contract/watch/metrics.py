"""The Prometheus metrics of `toolvet watch`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from toolvet.contract.watch.objectives import ObjectiveStatus
from toolvet.contract.watch.watcher import CompletedCheck
from toolvet.core.errors import UsageError
from toolvet.core.notify import Notification
from toolvet.core.results import State

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class WatchMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._up = self._gauge("up", "1 if the last check found the server up, else 0.")
        self._credentials_refused = self._gauge(
            "credentials_refused", "1 if the last check's credentials were refused."
        )
        self._failures = self._gauge("consecutive_failures", "Checks in a row that did not find the server up.")
        self._drifts = self._gauge("drifts", "Differences from the lock that are not accepted.")
        self._last_check_time = self._gauge("last_check_timestamp_seconds", "When the last check began.")
        common: dict[str, Any] = {"namespace": "toolvet_watch", "registry": self._registry}
        self._alerts_waiting = Gauge("alerts_waiting", "Alerts that some channel has still to get.", **common)
        self._checks = Counter("checks", "Checks, by what they found.", ["server", "health"], **common)
        self._alerts = Counter("alerts", "Alerts that were raised.", ["server", "kind"], **common)
        self._tasks = Gauge("objective_tasks", "Tasks in an objective's window.", ["objective", "verdict"], **common)
        self._missed = Gauge("objective_missed", "1 if the objective is missed, else 0.", ["objective"], **common)
        self._stage_seconds = Histogram(
            "stage_seconds", "The time of each stage.", ["server", "stage"], buckets=_BUCKETS_S, **common
        )

    def observe(self, check: CompletedCheck) -> None:
        server, health = check.sample.server, check.sample.health
        self._up.labels(server).set(health == "up")
        self._credentials_refused.labels(server).set(health == "credentials")
        self._failures.labels(server).set(check.failures)
        self._drifts.labels(server).set(len(check.drifts))
        self._last_check_time.labels(server).set(check.sample.time)
        self._alerts_waiting.set(check.alerts_waiting)
        self._checks.labels(server, health).inc()
        for alert in check.alerts:
            self._alerts.labels(server, alert.kind).inc()
        for stage, seconds in check.timings.items():
            self._stage_seconds.labels(server, stage).observe(seconds)

    def observe_objective(self, status: ObjectiveStatus, _: list[Notification]) -> None:
        self._missed.labels(status.id).set(status.state is State.FINDING)
        for verdict, tasks in (("kept", status.kept), ("broken", status.broken), ("running", status.running)):
            self._tasks.labels(status.id, verdict).set(tasks)

    @contextmanager
    def serve(self, host: str, port: int) -> Iterator[int]:
        """Serve the metrics over HTTP, and yield the port. The system chooses one if `port` is 0."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}.") from None
        try:
            yield server.server_port
        finally:
            server.shutdown()
            server.server_close()

    def _gauge(self, name: str, help_text: str) -> Gauge:
        return Gauge(name, help_text, ["server"], namespace="toolvet_watch", registry=self._registry)
