"""Decode the spans in OTLP's JSON or protobuf encoding."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolvet.core.errors import UsageError
from toolvet.core.wire import Json

_ERROR_STATUS = (2, "STATUS_CODE_ERROR")
_MAX_TIME_S = 1e11


class AgentSpan(NamedTuple):
    """One span, with its times in seconds since 1970."""

    trace_id: str
    id: str
    parent_id: str
    start: float
    end: float
    attributes: Json
    failed: bool


def decode_json(text: str) -> list[AgentSpan]:
    """Decode one OTLP document, or several in a row as a collector's file exporter writes them."""
    decoder, position = json.JSONDecoder(), 0
    spans: list[AgentSpan] = []
    try:
        while (position := text.find("{", position)) >= 0:
            document, position = decoder.raw_decode(text, position)
            spans += _read_document(document)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"these are not spans in OTLP's JSON encoding ({type(error).__name__}: {error})") from None
    return spans


def decode_protobuf(data: bytes) -> list[AgentSpan]:
    try:
        from google.protobuf.json_format import MessageToJson  # type: ignore[import-untyped]
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise UsageError("spans in OTLP's protobuf encoding need toolvet's `otel` extra. Install it.") from None
    try:
        return decode_json(MessageToJson(ExportTraceServiceRequest.FromString(data), indent=None))
    except DecodeError:
        raise UsageError("these are not spans in OTLP's protobuf encoding") from None


def _read_document(document: Json) -> Iterator[AgentSpan]:
    for resource in document.get("resourceSpans", ()):
        for span in (span for scope in resource.get("scopeSpans", ()) for span in scope.get("spans", ())):
            attributes = _read_members(span.get("attributes", ()))
            yield AgentSpan(
                trace_id=str(span.get("traceId", "")),
                id=str(span["spanId"]),
                parent_id=str(span.get("parentSpanId", "")),
                start=_read_time(span["startTimeUnixNano"]),
                end=_read_time(span["endTimeUnixNano"]),
                attributes=attributes,
                failed=span.get("status", {}).get("code") in _ERROR_STATUS or "error.type" in attributes,
            )


def _read_time(nanoseconds: str | int) -> float:
    if not 0 <= int(nanoseconds) < _MAX_TIME_S * 1e9:
        raise ValueError("a time is out of range")
    return int(nanoseconds) / 1e9


def _read_members(pairs: Any) -> Json:
    return {str(pair["key"]): _read_value(pair.get("value", {})) for pair in pairs}


def _read_value(value: Json) -> Any:
    match next(iter(value.items()), None):
        case "intValue", number:  # JSON carries a 64-bit integer as a string.
            return int(number)
        case "arrayValue", array:
            return [_read_value(item) for item in array.get("values", ())]
        case "kvlistValue", members:
            return _read_members(members.get("values", ()))
        case _, scalar:
            return scalar
    return None
