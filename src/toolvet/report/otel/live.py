"""Stream a running proxy's calls and decisions to a collector.

A call only appends its events to a list. Other tasks make spans of them and send those, so a collector that is slow or
down costs spans, which are counted, and never time of a call. The trace file stays the complete record.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import time
from typing import NamedTuple

from msgspec import structs

from toolvet.core.errors import ToolvetError
from toolvet.core.text import count
from toolvet.core.timeouts import wait_for
from toolvet.core.trace import Connected, Exchange, Notice, Trace
from toolvet.core.trace.exchanges import ExchangeJoiner
from toolvet.core.trace.policy_events import ApprovalChanged, PolicyDecided
from toolvet.core.wire import Event, Json, Message
from toolvet.report.otel import otlp
from toolvet.report.otel.spans import exchange_span, instant_span

MAX_WAITING_SPANS = 10_000
INTERVAL_S = 0.2
RETRY_S = 2.0
LAST_FLUSH_S = 3.0
_MAX_CONNECTIONS = 4096
_SPANS_PER_REQUEST = 64
"""Few enough that encoding them, between two steps of the proxy's calls, takes only a moment."""


class Collector(NamedTuple):
    """Where the spans go, and in which form."""

    endpoint: str
    headers: dict[str, str]
    encoding: otlp.Encoding = "json"
    service: str = "toolvet"
    content: bool = False


class SpanStream:
    """Makes a span of each decision and approval at once, and of each call when it has ended."""

    def __init__(self, trace: Trace, collector: Collector, warn: Callable[[str], None]) -> None:
        otlp.check_collector(collector.endpoint, collector.encoding)
        self._trace, self._collector, self._warn = trace, collector, warn
        self._began = time()
        self._events: deque[Event] = deque()
        self._joiner = ExchangeJoiner()
        self._connections: dict[tuple[str | None, str | None], Connected] = {}
        self._spans: deque[Json] = deque()
        self._lost = 0
        self._is_failing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._trace.listeners.append(listener := self._events.append)
        tasks = [asyncio.create_task(self._convert_forever()), asyncio.create_task(self._send_forever())]
        try:
            yield
        finally:
            self._trace.listeners.remove(listener)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._convert()
            with suppress(TimeoutError):
                await wait_for(self._send(), LAST_FLUSH_S)
            self._lost += len(self._spans)
            self._report_lost()

    async def _convert_forever(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            await self._convert()

    async def _convert(self) -> None:
        while self._events:
            for _ in range(min(len(self._events), 32)):
                self._add(self._events.popleft())
            for exchange in self._joiner.take_ended():
                self._queue(self._span_of(exchange))
            await asyncio.sleep(0)

    def _add(self, event: Event) -> None:
        self._joiner.add(event)
        if isinstance(event, Connected):
            self._connections[event.server, event.session] = event
            if len(self._connections) > _MAX_CONNECTIONS:
                del self._connections[next(iter(self._connections))]
        elif isinstance(event, PolicyDecided | ApprovalChanged):
            self._queue(instant_span(self._began, event, self._joiner.exchange_of(event)))

    def _span_of(self, exchange: Exchange) -> Json:
        """Mask the messages as the trace file does, before any of their text is cut short."""
        first, reply = exchange.request_event, exchange.reply
        if reply and (self._collector.content or reply.error):
            reply = self._masked(reply)
        masked = structs.replace(exchange, request=self._masked(exchange.request), reply=reply)
        connection = self._connections.get((first.server, first.session))
        return exchange_span(self._began, masked, first.seq, connection, content=self._collector.content)

    def _masked(self, message: Message) -> Message:
        raw = self._trace.masker.document(message.raw)
        return message if raw is message.raw else Message.parse(raw)

    def _queue(self, span: Json) -> None:
        self._spans.append(span)
        if len(self._spans) > MAX_WAITING_SPANS:
            self._spans.popleft()
            self._lost += 1

    async def _send_forever(self) -> None:
        while True:
            await asyncio.sleep(RETRY_S if self._is_failing else INTERVAL_S)
            await self._send()

    async def _send(self) -> None:
        endpoint, headers, encoding, service, _ = self._collector
        while batch := [self._spans.popleft() for _ in range(min(len(self._spans), _SPANS_PER_REQUEST))]:
            try:
                bodies = otlp.encode_requests(self._trace.masker.without_secrets(batch), encoding, service)
                await otlp.post_requests(bodies, encoding, endpoint, headers)
            except otlp.SpansRejectedError as error:
                self._lost += len(batch)
                return self._report_failure(error)
            except BaseException as error:
                self._spans.extendleft(reversed(batch))
                if isinstance(error, ToolvetError):
                    return self._report_failure(error)
                raise
            self._is_failing = False
            self._report_lost()
        return None

    def _report_failure(self, error: ToolvetError) -> None:
        if not self._is_failing:
            self._notify(f"calls go on, but OpenTelemetry gets nothing for now: {error}")
        self._is_failing = True

    def _report_lost(self) -> None:
        if self._lost:
            self._notify(f"{count(self._lost, 'span')} did not reach the collector. The trace file has every event")
            self._lost = 0

    def _notify(self, text: str) -> None:
        self._trace.emit(Notice(topic="collector", text=text))
        self._warn(self._trace.masker.text(text))
