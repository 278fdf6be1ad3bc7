"""The Prometheus metrics of `toolvet watch`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from toolvet.errors import UsageError
from toolvet.monitor.watcher import Round

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._up = self._gauge("up", "1 if the last check found the server up, else 0.")
        self._refused = self._gauge("credentials_refused", "1 if the last check's credentials were refused.")
        self._failures = self._gauge("consecutive_failures", "Checks in a row that did not find the server up.")
        self._drifts = self._gauge("drifts", "Differences from the lock that are not accepted.")
        self._checked = self._gauge("last_check_timestamp_seconds", "When the last check began.")
        own: dict[str, Any] = {"namespace": "toolvet_watch", "registry": self._registry}
        self._waiting = Gauge("alerts_waiting", "Alerts that some channel has still to get.", **own)
        self._checks = Counter("checks", "Checks, by what they found.", ["server", "health"], **own)
        self._alerts = Counter("alerts", "Alerts that were raised.", ["server", "kind"], **own)
        self._stages = Histogram(
            "stage_seconds", "The time of each stage.", ["server", "stage"], buckets=_BUCKETS_S, **own
        )

    def observe(self, done: Round) -> None:
        server, health = done.sample.server, done.sample.health
        self._up.labels(server).set(health == "up")
        self._refused.labels(server).set(health == "credentials")
        self._failures.labels(server).set(done.failures)
        self._drifts.labels(server).set(len(done.drifts))
        self._checked.labels(server).set(done.sample.time)
        self._waiting.set(done.alerts_waiting)
        self._checks.labels(server, health).inc()
        for alert in done.alerts:
            self._alerts.labels(server, alert.kind).inc()
        for stage, seconds in done.timings.items():
            self._stages.labels(server, stage).observe(seconds)

    @contextmanager
    def served(self, host: str, port: int) -> Iterator[int]:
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

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, ["server"], namespace="toolvet_watch", registry=self._registry)
