"""Receive an agent's spans over OTLP/HTTP on loopback, and write them to its trial's trace as the model's side."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_urlsafe

from aiohttp import web

from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.trace import Trace
from toolvet.scenario.spans.genai import SpanConverter
from toolvet.scenario.spans.otlp import AgentSpan, decode_json, decode_protobuf

MAX_BYTES = 256 * 2**20
"""The limit for the spans of one turn. Each request to a model repeats the whole conversation."""


class SpanReceiver:
    """The collector of one trial."""

    def __init__(self, trace: Trace) -> None:
        self.port = 0
        self.path = f"/{token_urlsafe(16)}"
        """No other program on this machine can guess this, and add spans of its own."""
        self._trace = trace
        self._converter = SpanConverter()
        self._spans: list[AgentSpan] = []
        self._size = 0
        self._problem: str | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{self.path}/v1/traces"

    @property
    def environment(self) -> dict[str, str]:
        """The standard variables that make an OpenTelemetry SDK send every span here, with its content."""
        return {
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            "OTEL_TRACES_SAMPLER": "always_on",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        }

    def end_turn(self) -> None:
        """Write the turn's events. Raises `IncompleteError` if some of its spans could not be read."""
        spans, self._spans, self._size = self._spans, [], 0
        for event in self._converter.convert(spans):
            self._trace.emit(event)
        if self._problem:
            raise IncompleteError(f"the agent's spans could not be read: {self._problem}")

    async def receive(self, request: web.Request) -> web.Response:
        is_json = request.content_type == "application/json"
        try:
            self._size += len(body := await request.read())
            if self._size > MAX_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_BYTES, self._size)
            self._spans += decode_json(body.decode(errors="replace")) if is_json else decode_protobuf(body)
        except web.HTTPRequestEntityTooLarge:
            self._problem = f"they are larger than the limit of {MAX_BYTES // 2**20} MiB"
            raise
        except UsageError as error:
            self._problem = str(error)
            raise web.HTTPBadRequest from None
        return web.Response(body=b"{}" if is_json else b"", content_type=request.content_type)


@asynccontextmanager
async def receive_spans(trace: Trace) -> AsyncIterator[SpanReceiver]:
    receiver, application = SpanReceiver(trace), web.Application(client_max_size=MAX_BYTES)
    application.router.add_post(f"{receiver.path}/v1/traces", receiver.receive)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        receiver.port = runner.addresses[0][1]
        yield receiver
    finally:
        await runner.cleanup()
