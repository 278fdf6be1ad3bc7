"""The Prometheus metrics of an HTTP proxy. They hold names and numbers, never arguments or results."""

from collections import Counter as Tally
from collections.abc import Collection
from time import perf_counter

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from toolvet.core.text import one_line
from toolvet.core.trace import FaultInjected, Notice, Trace
from toolvet.core.wire import Context, Event, Forward, Message, MessageKind, NotSent, Outcome, Replied
from toolvet.proxy.guard import Guard, SessionInfo

MAX_SERIES = 1000
"""The limit on pairs of method and tool for one server.

Clients choose those names, so further ones count as `other`.
"""
_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class ProxyMetrics:
    """A stage that counts and times requests. It comes before policy and faults, so it sees what the client sees."""

    def __init__(self, guard: Guard, trace: Trace, sessions: Collection[SessionInfo]) -> None:
        self._guard = guard
        self._masker = trace.masker
        self._open_sessions = sessions
        self._registry = CollectorRegistry()
        self._series: dict[str, dict[tuple[str | None, str | None], _RequestSeries]] = {}
        self._in_flight_counts: Tally[str] = Tally()
        self._requests = self._counter(
            "requests", "Requests of clients, by how they ended.", "method", "tool", "outcome"
        )
        self._faults = self._counter("faults", "Faults that were injected.", "kind")
        self._restarts = self._counter("upstream_restarts", "Times that a server was restarted or reconnected.")
        self._seconds = Histogram(
            "toolvet_proxy_request_duration_seconds",
            "The time from receiving a request to its outcome.",
            ["server", "method", "tool"],
            buckets=_BUCKETS_S,
            registry=self._registry,
        )
        self._in_flight = self._gauge("requests_in_flight", "Requests that have not ended.")
        self._sessions = self._gauge("sessions", "Open sessions.")
        trace.listeners.append(self._on_event)

    def route(self) -> web.RouteDef:
        return web.get("/metrics", self._serve)

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.kind is not MessageKind.REQUEST:
            return await forward(message, context)
        series, began, label = self._series_for(context.server, message), perf_counter(), "cancelled"
        self._in_flight_counts[context.server] += 1
        try:
            outcome = await forward(message, context)
            label = _outcome_label(outcome)
        except Exception:
            label = "unknown" if context.was_sent else "not_sent"
            raise
        finally:
            self._in_flight_counts[context.server] -= 1
            series.count(label, perf_counter() - began)
        return outcome

    def _series_for(self, server: str, request: Message) -> "_RequestSeries":
        known = self._series.setdefault(server, {})
        key = (request.method, request.tool)
        if key not in known:
            key = tuple(name and one_line(self._masker.text(name), 128) for name in key)  # type: ignore[assignment]
            key = key if key in known or len(known) < MAX_SERIES else ("other", "other")
        if key not in known:
            known[key] = _RequestSeries(self._requests, self._seconds, (server, key[0] or "", key[1] or ""))
        return known[key]

    def _on_event(self, event: Event) -> None:
        if type(event) is FaultInjected:
            self._faults.labels(event.server, event.kind).inc()
        elif type(event) is Notice and event.topic == "fresh_upstream":
            self._restarts.labels(event.server).inc()

    async def _serve(self, request: web.Request) -> web.Response:
        await self._guard.identify(request)
        sessions = Tally(session.server for session in self._open_sessions)
        for server in {*sessions, *self._in_flight_counts}:
            self._sessions.labels(server).set(sessions[server])
            self._in_flight.labels(server).set(self._in_flight_counts[server])
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _counter(self, name: str, help_text: str, *labels: str) -> Counter:
        return Counter(f"toolvet_proxy_{name}", help_text, ["server", *labels], registry=self._registry)

    def _gauge(self, name: str, help_text: str) -> Gauge:
        return Gauge(f"toolvet_proxy_{name}", help_text, ["server"], registry=self._registry)


class _RequestSeries:
    """The metrics of one server, method and tool, cached because looking up labels costs more than counting."""

    def __init__(self, requests: Counter, seconds: Histogram, labels: tuple[str, str, str]) -> None:
        self._requests = requests
        self._labels = labels
        self._seconds = seconds.labels(*labels)
        self._outcome_counters: dict[str, Counter] = {}

    def count(self, label: str, seconds: float) -> None:
        if label not in self._outcome_counters:
            self._outcome_counters[label] = self._requests.labels(*self._labels, label)
        self._outcome_counters[label].inc()
        self._seconds.observe(seconds)


def _outcome_label(outcome: Outcome) -> str:
    if not isinstance(outcome, Replied):
        return "not_sent" if isinstance(outcome, NotSent) else "unknown"
    if outcome.message.error is not None:
        return "error"
    return "tool_error" if outcome.message.failed else "ok"
