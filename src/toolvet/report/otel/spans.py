"""Create an OTLP JSON span for each request of a trace, following OpenTelemetry's conventions for MCP.

Those conventions are still in development, so the names are pinned here. Ids are derived from the trace, so
exporting it twice gives the same spans.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator

from toolvet.text import one_line
from toolvet.trace import Connected, Exchange, FaultInjected, Header, exchanges
from toolvet.trace.policy_events import Decided
from toolvet.wire import Event, Json, Message
from toolvet.wire.revisions import META_VERSION

_SERVER_KIND, _CLIENT_KIND = 2, 3
_ERROR_STATUS = 2
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")
_LONGEST_CONTENT = 32_000


def spans(header: Header, events: Iterable[Event], *, content: bool = False) -> Iterator[Json]:
    """Yield a span for each exchange.

    As the conventions ask, arguments and results are included only with `content`.
    """
    connections: dict[tuple[str | None, str | None], Connected] = {}

    def noting_connections() -> Iterator[Event]:
        for event in events:
            if isinstance(event, Connected):
                connections[event.server, event.session] = event
            yield event

    for number, exchange in enumerate(exchanges(noting_connections())):
        connection = connections.get((exchange.opening.server, exchange.opening.session))
        facts = _request(exchange) | _connection(exchange.request, connection) | _failure(exchange)
        yield _ids(header, exchange, number) | _span(exchange, facts | (_content(exchange) if content else {}))


def attributes(facts: Json) -> list[Json]:
    return [
        {"key": key, "value": {"boolValue": value} if isinstance(value, bool) else {"stringValue": str(value)}}
        for key, value in facts.items()
        if value is not None
    ]


def _ids(header: Header, exchange: Exchange, number: int) -> Json:
    """Return a span's ids.

    A request with a trace context joins its caller's trace. The others share one trace per session.
    """
    ids = {"spanId": _digest(header.time, exchange.opening.time, number)[:16]}
    if parent := _TRACEPARENT.fullmatch(str(exchange.request.meta.get("traceparent"))):
        return ids | {"traceId": parent[1], "parentSpanId": parent[2]}
    return ids | {"traceId": _digest(header.time, exchange.opening.session)[:32]}


def _span(exchange: Exchange, facts: Json) -> Json:
    opening = exchange.opening
    target = facts.get("gen_ai.tool.name") or facts.get("gen_ai.prompt.name")
    span = {
        "name": one_line(" ".join(filter(None, [exchange.request.method, target]))),
        # If the request was recorded on its sender's side, toolvet received it and so acted as the server.
        "kind": _SERVER_KIND if opening.at == opening.sender else _CLIENT_KIND,
        "startTimeUnixNano": _nanoseconds(opening.time),
        "endTimeUnixNano": _nanoseconds(max(exchange.ended or exchange.events[-1].time, opening.time)),
        "attributes": attributes(facts),
        "events": list(filter(None, map(_event, exchange.events))),
    }
    if "error.type" in facts:
        span["status"] = {"code": _ERROR_STATUS, "message": one_line(_complaint(exchange))}
    return span


def _request(exchange: Exchange) -> Json:
    request, opening = exchange.request, exchange.opening
    prompt = request.params.get("name") if request.method == "prompts/get" else None
    return {
        "mcp.method.name": request.method,
        "mcp.session.id": opening.session,
        "mcp.resource.uri": request.params.get("uri"),
        "jsonrpc.request.id": request.id,
        "gen_ai.operation.name": "execute_tool" if request.method == "tools/call" else None,
        "gen_ai.tool.name": request.tool,
        "gen_ai.prompt.name": prompt if isinstance(prompt, str) else None,
        "toolvet.server": opening.server,
        "toolvet.identity": opening.identity,
        "toolvet.task": opening.task,
        "toolvet.delivered": exchange.reached_server,
    }


def _connection(request: Message, connection: Connected | None) -> Json:
    facts = {"mcp.protocol.version": request.meta.get(META_VERSION) or (connection and connection.revision)}
    if connection and connection.transport == "stdio":
        facts["network.transport"] = "pipe"
    elif connection and connection.transport in ("http", "sse"):
        facts |= {"network.transport": "tcp", "network.protocol.name": "http"}
    return facts


def _failure(exchange: Exchange) -> Json:
    if exchange.reply is None:
        return {"error.type": exchange.unanswered.cause if exchange.unanswered else "unanswered"}
    if (error := exchange.reply.error) is not None:
        return {"error.type": error.get("code") or "_OTHER", "rpc.response.status_code": error.get("code")}
    return {"error.type": "tool_error"} if exchange.reply.failed else {}


def _complaint(exchange: Exchange) -> str:
    """Return the message for a failed span's status. A tool's error text counts as content, so it is left out."""
    if exchange.reply:
        return "" if exchange.reply.error is None else exchange.reply.text
    return exchange.unanswered.detail if exchange.unanswered else ""


def _content(exchange: Exchange) -> Json:
    if exchange.tool is None:
        return {}
    values = {"arguments": exchange.request.arguments, "result": (exchange.reply and exchange.reply.result) or None}
    return {
        f"gen_ai.tool.call.{name}": json.dumps(value)[:_LONGEST_CONTENT]
        for name, value in values.items()
        if value is not None
    }


def _event(event: Event) -> Json | None:
    if isinstance(event, Decided):
        name, facts = "toolvet.decision", {"effect": event.effect, "ground": event.ground, "rule": event.rule}
    elif isinstance(event, FaultInjected):
        name, facts = "toolvet.fault", {"kind": event.kind}
    else:
        return None
    return {"name": name, "timeUnixNano": _nanoseconds(event.time), "attributes": attributes(facts)}


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1_000)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
