"""Pack spans into OTLP requests, in batches so that memory use stays constant, and post them to a collector."""

import base64
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal
from urllib.parse import urlsplit

from toolvet import __version__
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.report.otel.spans import encode_attributes

Encoding = Literal["json", "protobuf"]

BATCH_SIZE = 512
TIMEOUT_S = 30
_CONTENT_TYPES = {"json": "application/json", "protobuf": "application/x-protobuf"}
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_ID_KEYS = ("traceId", "spanId", "parentSpanId")


class SpansRejectedError(ToolvetError):
    """The collector has refused the spans, with a status that OTLP says not to retry."""


def check_collector(endpoint: str, encoding: Encoding) -> None:
    """Raise `UsageError` if nothing could ever be sent to this address in this encoding."""
    _traces_url(endpoint)
    if encoding == "protobuf":
        _encode_protobuf([], "")


def encode_requests(spans: Iterable[Json], encoding: Encoding, service: str) -> Iterator[bytes]:
    """Yield an OTLP request body for each batch. Concatenated, they are valid JSON lines or one protobuf message."""
    spans = iter(spans)
    while batch := list(islice(spans, BATCH_SIZE)):
        if encoding == "json":
            yield json.dumps(_build_request(batch, service), separators=(",", ":")).encode() + b"\n"
        else:
            yield _encode_protobuf(batch, service)


async def post_requests(bodies: Iterable[bytes], encoding: Encoding, endpoint: str, headers: dict[str, str]) -> None:
    import aiohttp

    url, headers = _traces_url(endpoint), {**headers, "Content-Type": _CONTENT_TYPES[encoding]}
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S), trust_env=True) as http:
        for body in bodies:
            try:
                async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
                    if not 200 <= response.status < 300:
                        advice = " Try the other format." if response.status == 415 else ""
                        kind = ToolvetError if response.status in _RETRYABLE_STATUSES else SpansRejectedError
                        raise kind(f"the collector answered HTTP {response.status}.{advice}")
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = one_line(str(error)) or f"no answer in {TIMEOUT_S} s"
                raise ToolvetError(
                    f"the spans were not sent: {cause}. OTLP over HTTP is usually on port 4318."
                ) from None


def _build_request(spans: list[Json], service: str) -> Json:
    scope = {"scope": {"name": "toolvet", "version": __version__}, "spans": spans}
    return {
        "resourceSpans": [
            {"resource": {"attributes": encode_attributes({"service.name": service})}, "scopeSpans": [scope]}
        ]
    }


def _encode_protobuf(spans: list[Json], service: str) -> bytes:
    try:
        from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped]
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise UsageError("the format protobuf needs toolvet's `otel` extra. Install it, or use json.") from None
    # OTLP writes ids in hex, where protobuf's own JSON has base64.
    spans = [
        span | {key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in _ID_KEYS if key in span}
        for span in spans
    ]
    return bytes(ParseDict(_build_request(spans, service), ExportTraceServiceRequest()).SerializeToString())


def _traces_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path if parts.path.strip("/") else "/v1/traces").geturl()
    except ValueError:
        pass
    raise UsageError("a collector needs an http:// or https:// address, such as http://localhost:4318.")
