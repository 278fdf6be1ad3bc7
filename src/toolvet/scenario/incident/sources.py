"""Read the calls of an incident from toolvet's traces, from an agent's OpenTelemetry spans, or from both."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.schema.shape import parse_embedded_json
from toolvet.core.trace import Exchange, join_exchanges, read
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool
from toolvet.core.trace.policy_events import TaskDescribed
from toolvet.core.trace.reader import NotATraceError
from toolvet.core.trace.trial_events import ToolsOffered, UserSaid
from toolvet.core.wire import Event, Json, Message, as_object
from toolvet.scenario.calls import AgentCall, is_call
from toolvet.scenario.model_calls import ServerTool, add_model_calls
from toolvet.scenario.spans.genai import SpanConverter
from toolvet.scenario.spans.otlp import AgentSpan, decode_json, decode_protobuf
from toolvet.scenario.tool_definitions import schema_of
from toolvet.scenario.trajectory import listed_tools


class IncidentExchange(NamedTuple):
    server: str
    request: Message
    reply: Message | None


class IncidentCall(NamedTuple):
    """One call of the agent, with the exchange by which a mock can answer it."""

    call: AgentCall
    exchange: IncidentExchange
    id: str | None
    task: str | None
    offered: bool = True


class Incident(NamedTuple):
    calls: list[IncidentCall]
    setup: list[IncidentExchange]
    """The handshakes and lists of all servers."""
    declarations: dict[ServerTool, Json]
    requests: dict[str | None, str]
    """What the user asked for in each task."""


def read_incident(files: Sequence[Path], default_server: str, own_tools: Sequence[str]) -> Incident:
    """Read the files. A tool that no trace places on a server goes to `default_server`, unless it is in `own_tools`."""
    traced, spans = _read_files(files)
    by_trace: dict[str, list[AgentSpan]] = defaultdict(list)
    for span in spans:
        by_trace[span.trace_id].append(span)
    converters = {trace_id: SpanConverter() for trace_id in by_trace}
    conversations = {trace_id: converters[trace_id].convert(group) for trace_id, group in by_trace.items()}
    events = [*traced, *(event for conversation in conversations.values() for event in conversation)]
    for seq, event in enumerate(sorted(events, key=lambda event: event.time) if len(files) > 1 else events, 1):
        event.seq = seq
    incident = _read_mcp_side(traced)
    mcp_calls = list(incident.calls)
    server_of = {
        span.attributes.get("gen_ai.tool.name"): str(span.attributes["toolvet.server"])
        for span in spans
        if "toolvet.server" in span.attributes
    }
    named_servers = [str(span.attributes["toolvet.server"]) for span in spans if "toolvet.server" in span.attributes]
    definitions = {name: tool for each in converters.values() for name, tool in each.definitions.items()}
    servers = {name: server_of.get(name, default_server) for name in {*definitions, *_called_names(events)}}
    for trace_id, conversation in [("", []), *conversations.items()]:
        side = [*(event for event in traced if not (trace_id and isinstance(event, ModelCalledTool))), *conversation]
        added = _model_side_calls(side, mcp_calls, incident, trace_id, servers)
        incident.calls.extend(each for each in added if each.call.tool not in own_tools)
    incident.calls.sort(key=lambda each: each.call.began)
    uncalled = {} if incident.setup else {name: servers[name] for name in definitions if name not in own_tools}
    _declare_missing_tools(incident, uncalled, definitions, named_servers)
    return incident


def _read_files(files: Sequence[Path]) -> tuple[list[Event], list[AgentSpan]]:
    events: list[Event] = []
    spans: list[AgentSpan] = []
    for path in files:
        try:
            events += read(path)
        except NotATraceError:
            spans += _read_spans(path)
    return events, spans


def _read_spans(path: Path) -> list[AgentSpan]:
    data = path.read_bytes()
    try:
        # Protobuf starts with the tag of its first field, and JSON with a brace and a name.
        is_protobuf = data.startswith(b"\n") and not re.match(rb'\s*\{\s*"', data)
        spans = decode_protobuf(data) if is_protobuf else decode_json(read_text(path))
    except UsageError as error:
        raise UsageError(f"{path} is not a toolvet trace, and {error}.") from None
    if not spans:
        raise UsageError(f"{path} is not a toolvet trace, and holds no spans in OTLP's JSON or protobuf encoding.")
    return spans


def _read_mcp_side(events: list[Event]) -> Incident:
    exchanges = [each for each in join_exchanges(events) if each.request_event.sender == "client"]
    proxied = {each.server for each in exchanges if each.request_event.at == "client"}
    calls = [
        IncidentCall(AgentCall.from_exchanges([each], writes=False), _as_recorded(each), first.call, first.task)
        for each in exchanges
        # Behind a proxy, a call that only the server saw is the policy's own.
        if is_call(each.request) and ((first := each.request_event).at == "client" or each.server not in proxied)
    ]
    setup: dict[object, IncidentExchange] = {}
    for each in exchanges:
        if each.reply and not is_call(each.request):
            setup.setdefault(
                (each.server, each.request.method, str(each.request.params.get("cursor"))), _as_recorded(each)
            )
    declarations = {name: tool for each in exchanges for name, tool in listed_tools(each, each.original_reply).items()}
    requests: dict[str | None, str] = {
        each.task: each.request for each in events if isinstance(each, TaskDescribed) and each.request
    }
    if said := [event.text for event in events if isinstance(event, UserSaid)]:
        requests = dict.fromkeys((None, *(each.task for each in calls)), said[0])
    return Incident(calls, list(setup.values()), declarations, requests)


def _as_recorded(exchange: Exchange) -> IncidentExchange:
    return IncidentExchange(exchange.server, exchange.request, exchange.original_reply or exchange.reply)


def _called_names(events: Sequence[Event]) -> Iterator[str]:
    return (event.tool for event in events if isinstance(event, ModelCalledTool))


def _model_side_calls(
    events: list[Event], mcp_calls: list[IncidentCall], incident: Incident, trace_id: str, servers: dict[str, str]
) -> Iterator[IncidentCall]:
    """Yield the calls of one conversation that only the model's side saw."""
    offers = [ToolsOffered(server=server, fingerprints={tool: ""}) for server, tool in incident.declarations]
    by_seq = {event.seq: event for event in events}
    asked = [event for event in events if isinstance(event, ModelAsked)]
    user_texts = [message.text for event in asked for message in event.messages if message.role == "user"]
    for call in add_model_calls([each.call for each in mcp_calls], [*offers, *events], (), lambda *_: False):
        if not call.over_mcp and isinstance(event := by_seq[call.began], ModelCalledTool):
            if (call.server, call.tool) not in incident.declarations:
                call = structs.replace(call, server=servers[event.tool])
            before = [each.task for each in mcp_calls if each.call.began < call.began]
            task = before[-1] if before else trace_id
            incident.requests.setdefault(task, next(iter(user_texts), ""))
            yield IncidentCall(call, _as_exchange(call), event.id, task, event.offered)


def _as_exchange(call: AgentCall) -> IncidentExchange:
    request = Message.request(call.began, "tools/call", {"name": call.tool, "arguments": call.arguments})
    result = call.reply.result if call.reply else {"content": []}
    whole = as_object(parse_embedded_json(call.reply.text) if call.reply else None)
    # The span of an MCP client holds the server's whole result.
    return IncidentExchange(call.server, request, request.reply(whole if _is_mcp_result(whole) else result))


def _is_mcp_result(value: Json) -> bool:
    return isinstance(blocks := value.get("content"), list) and all("type" in as_object(block) for block in blocks)


def _declare_missing_tools(
    incident: Incident, uncalled: dict[str, str], definitions: dict[str, Json], servers: list[str]
) -> None:
    """Give a tool list to each server that has none in the traces."""
    listed = {each.server for each in incident.setup if each.request.method == "tools/list"}
    called = [(each.call.server, each.call.tool) for each in incident.calls if each.call.tool]
    tools: dict[str, list[Json]] = defaultdict(list, {server: [] for server in servers if server not in listed})
    for server, name in dict.fromkeys([*((server, name) for name, server in uncalled.items()), *called]):
        if server not in listed:
            definition = definitions.get(name, {})
            schema = schema_of(definition) or {"type": "object"}
            tools[server].append(
                {"name": name, "description": definition.get("description") or "", "inputSchema": schema}
            )
    request = Message.request(0, "tools/list", {})
    incident.setup.extend(
        IncidentExchange(server, request, request.reply({"tools": each})) for server, each in tools.items()
    )
