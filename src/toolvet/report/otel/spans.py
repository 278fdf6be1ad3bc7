"""Create an OTLP JSON span for each request of a trace, following OpenTelemetry's conventions for MCP.

Those conventions are still in development, so the names are pinned here. Ids are derived from the trace, so
exporting it twice gives the same spans.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator

from toolvet.core.text import one_line
from toolvet.core.trace import Connected, Exchange, FaultInjected, Header, join_exchanges
from toolvet.core.trace.policy_events import ApprovalChanged, PolicyDecided
from toolvet.core.trace.request_events import OperationDecided
from toolvet.core.wire import Event, Json, Message
from toolvet.core.wire.revisions import META_VERSION

_INTERNAL_KIND, _SERVER_KIND, _CLIENT_KIND = 1, 2, 3
_ERROR_STATUS = 2
_CALLER_ERRORS = (-32700, -32600, -32601, -32602, -32002)
"""The JSON-RPC codes that blame the request. The conventions count them as errors only in the caller's span."""
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")
_MAX_CONTENT_CHARS = 32_000


def build_spans(header: Header, events: Iterable[Event], *, content: bool = False) -> Iterator[Json]:
    """Yield a span for each exchange.

    As the conventions ask, arguments and results are included only with `content`.
    """
    connections: dict[tuple[str | None, str | None], Connected] = {}

    def track_connections() -> Iterator[Event]:
        for event in events:
            if isinstance(event, Connected):
                connections[event.server, event.session] = event
            yield event

    for number, exchange in enumerate(join_exchanges(track_connections())):
        connection = connections.get((exchange.request_event.server, exchange.request_event.session))
        yield exchange_span(header.time, exchange, number, connection, content=content)


def exchange_span(
    began: float, exchange: Exchange, number: int, connection: Connected | None, *, content: bool = False
) -> Json:
    """Return the span of an exchange. Its ids follow from its `number` and from the time at which the trace `began`."""
    attrs = _request_attributes(exchange) | _connection_attributes(exchange.request, connection)
    attrs |= _error_attributes(exchange) | (_content_attributes(exchange) if content else {})
    return _span_ids(began, exchange, number) | _build_span(exchange, attrs)


def instant_span(began: float, event: PolicyDecided | ApprovalChanged, exchange: Exchange | None) -> Json:
    """Return a span for a decision or an approval, which can be sent while its call still waits or runs."""
    ids = {"traceId": _digest(began, event.session)[:32], "spanId": _digest(began, event.seq)[:16]}
    if exchange:
        parent = _span_ids(began, exchange, exchange.request_event.seq)
        ids |= {"traceId": parent["traceId"], "parentSpanId": parent["spanId"]}
    name, attrs = _describe_policy_event(event)
    if isinstance(event, PolicyDecided):
        attrs |= {"name": event.name, "identity": event.identity, "task": event.task, "dry_run": event.dry_run}
    else:
        attrs |= {"name": event.tool}
    time = _nanoseconds(event.time)
    attributes = encode_attributes(
        {f"toolvet.{key}": value for key, value in (attrs | {"server": event.server}).items()}
    )
    return ids | {
        "name": name,
        "kind": _INTERNAL_KIND,
        "startTimeUnixNano": time,
        "endTimeUnixNano": time,
        "attributes": attributes,
    }


def encode_attributes(attrs: Json) -> list[Json]:
    return [
        {"key": key, "value": {"boolValue": value} if isinstance(value, bool) else {"stringValue": str(value)}}
        for key, value in attrs.items()
        if value is not None
    ]


def _span_ids(began: float, exchange: Exchange, number: int) -> Json:
    """Return a span's ids.

    A request with a trace context joins its caller's trace. The others share one trace per session.
    """
    ids = {"spanId": _digest(began, exchange.request_event.time, number)[:16]}
    if parent := _TRACEPARENT.fullmatch(str(exchange.request.meta.get("traceparent"))):
        return ids | {"traceId": parent[1], "parentSpanId": parent[2]}
    return ids | {"traceId": _digest(began, exchange.request_event.session)[:32]}


def _build_span(exchange: Exchange, attrs: Json) -> Json:
    request_event = exchange.request_event
    target = attrs.get("gen_ai.tool.name") or attrs.get("gen_ai.prompt.name")
    span = {
        "name": one_line(" ".join(filter(None, [exchange.request.method, target]))),
        "kind": _SERVER_KIND if _acted_as_server(exchange) else _CLIENT_KIND,
        "startTimeUnixNano": _nanoseconds(request_event.time),
        "endTimeUnixNano": _nanoseconds(max(exchange.ended or exchange.events[-1].time, request_event.time)),
        "attributes": encode_attributes(attrs),
        "events": list(filter(None, map(_span_event, exchange.events))),
    }
    if "error.type" in attrs:
        span["status"] = {"code": _ERROR_STATUS, "message": one_line(_status_message(exchange))}
    return span


def _acted_as_server(exchange: Exchange) -> bool:
    """Whether toolvet received the request, which is so if it recorded the request on the sender's side."""
    return exchange.request_event.at == exchange.request_event.sender


def _request_attributes(exchange: Exchange) -> Json:
    request, request_event = exchange.request, exchange.request_event
    prompt = request.params.get("name") if request.method == "prompts/get" else None
    return {
        "mcp.method.name": request.method,
        "mcp.session.id": request_event.session,
        "mcp.resource.uri": request.params.get("uri"),
        "jsonrpc.request.id": request.id,
        "gen_ai.operation.name": "execute_tool" if request.method == "tools/call" else None,
        "gen_ai.tool.name": request.tool,
        "gen_ai.prompt.name": prompt if isinstance(prompt, str) else None,
        "toolvet.server": request_event.server,
        "toolvet.identity": request_event.identity,
        "toolvet.task": request_event.task,
        "toolvet.delivered": exchange.reached_server,
    }


def _connection_attributes(request: Message, connection: Connected | None) -> Json:
    attrs = {"mcp.protocol.version": request.meta.get(META_VERSION) or (connection and connection.revision)}
    if connection and connection.transport == "stdio":
        attrs["network.transport"] = "pipe"
    elif connection and connection.transport in ("http", "sse"):
        attrs |= {"network.transport": "tcp", "network.protocol.name": "http"}
    return attrs


def _error_attributes(exchange: Exchange) -> Json:
    if exchange.reply is None:
        return {"error.type": exchange.unanswered.cause if exchange.unanswered else "unanswered"}
    if (error := exchange.reply.error) is not None:
        code = error.get("code")
        # The conventions renamed this attribute. Dashboards and libraries know it under either name.
        status = {"rpc.status_code": code, "rpc.response.status_code": code}
        blames_caller = _acted_as_server(exchange) and code in _CALLER_ERRORS
        return status if blames_caller else status | {"error.type": code or "_OTHER"}
    return {"error.type": "tool_error"} if exchange.reply.failed else {}


def _status_message(exchange: Exchange) -> str:
    """Return the message for a failed span's status. A tool's error text counts as content, so it is left out."""
    if exchange.reply:
        return "" if exchange.reply.error is None else exchange.reply.text
    return exchange.unanswered.detail if exchange.unanswered else ""


def _content_attributes(exchange: Exchange) -> Json:
    if exchange.tool is None:
        return {}
    values = {"arguments": exchange.request.arguments, "result": (exchange.reply and exchange.reply.result) or None}
    return {
        f"gen_ai.tool.call.{name}": json.dumps(value)[:_MAX_CONTENT_CHARS]
        for name, value in values.items()
        if value is not None
    }


def _describe_policy_event(event: PolicyDecided | ApprovalChanged) -> tuple[str, Json]:
    if isinstance(event, PolicyDecided):
        return "toolvet.decision", {"effect": event.effect, "ground": event.ground, "rule": event.rule}
    answer = {"state": event.state, "by": event.by, "for_task": event.for_task or None}
    return "toolvet.approval", {"approval": event.approval} | answer


def _span_event(event: Event) -> Json | None:
    if isinstance(event, PolicyDecided | ApprovalChanged):
        name, attrs = _describe_policy_event(event)
    elif isinstance(event, OperationDecided):
        name = "toolvet.operation"
        attrs = {"host": event.host, "operation": event.operation, "effect": event.effect, "outcome": event.outcome}
    elif isinstance(event, FaultInjected):
        name, attrs = "toolvet.fault", {"kind": event.kind}
    else:
        return None
    return {"name": name, "timeUnixNano": _nanoseconds(event.time), "attributes": encode_attributes(attrs)}


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1_000)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
