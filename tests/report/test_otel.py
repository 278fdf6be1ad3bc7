"""`trace export`, read back by OpenTelemetry's own decoder."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support import CASES_SERVER, free_port, toolvet
from toolvet.core.trace import Header, MessageSent, Unanswered
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided
from toolvet.core.wire import Cause, Message
from toolvet.report.otel import otlp
from toolvet.report.otel.spans import build_spans

HEADER = Header(format=1, toolvet="0.1.0", command="proxy")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    call = ["call", "server", "search", "--args", '{"query": "tea"}', "--trace", "calls.jsonl"]
    env = {"TOOLVET_STATE_DIR": str(folder / "state")}
    assert toolvet(*call, "--", *CASES_SERVER, cwd=folder, env=env).code == 0
    return folder / "calls.jsonl"


def from_json(line):
    def with_base64_ids(members):
        ids = {key: value for key, value in members.items() if key.endswith("Id")}
        return members | {key: base64.b64encode(bytes.fromhex(value)).decode() for key, value in ids.items()}

    return ParseDict(json.loads(line, object_hook=with_base64_ids), ExportTraceServiceRequest())


def named(request):
    return {span.name: span for span in request.resource_spans[0].scope_spans[0].spans}


def facts(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def exported(*events):
    [body] = otlp.encode_requests(build_spans(HEADER, events), "protobuf", "toolvet")
    [span] = named(ExportTraceServiceRequest.FromString(body)).values()
    return span


def proxied_call(number=1, **meta):
    request = Message.request(number, "tools/call", {"name": "delete", "_meta": meta})
    return MessageSent(at="client", sender="client", message=request, time=5.0, session="a", call=str(number))


def test_a_real_call_follows_the_conventions(recording):
    span = named(from_json(toolvet("trace", "export", recording).out))["tools/call search"]
    wanted = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "search", "gen_ai.operation.name": "execute_tool"}
    assert facts(span).items() >= (wanted | {"network.transport": "pipe", "mcp.protocol.version": "2026-07-28"}).items()
    assert (span.kind, len(span.trace_id), len(span.span_id)) == (Span.SPAN_KIND_CLIENT, 16, 8)
    assert span.start_time_unix_nano < span.end_time_unix_nano
    assert "tea" not in str(span)


def test_a_collector_gets_the_same_spans_as_a_file(recording, tmp_path):
    posts = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.headers["X-Key"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        where = ["--endpoint", f"http://127.0.0.1:{server.server_port}", "--header", "X-Key: ${KEY}"]
        sent = toolvet("trace", "export", recording, "--content", "--format", "protobuf", *where, env={"KEY": "fake"})
    toolvet("trace", "export", recording, "--content", "-o", tmp_path / "spans.json")
    [(path, key, body)] = posts
    request = ExportTraceServiceRequest.FromString(body)
    assert (sent.code, path, key) == (0, "/v1/traces", "fake")
    assert request == from_json((tmp_path / "spans.json").read_text())
    assert facts(named(request)["tools/call search"])["gen_ai.tool.call.arguments"] == '{"query": "tea"}'


def test_a_collector_that_is_down_and_an_output_that_is_the_trace_are_errors(recording):
    down = toolvet("trace", "export", recording, "--endpoint", f"http://127.0.0.1:{free_port()}")
    assert down.code == 1 and "the spans were not sent" in down.err
    assert toolvet("trace", "export", recording, "-o", recording).code == 2


def test_a_refused_call_joins_its_callers_trace_and_shows_the_decision():
    call = proxied_call(traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01")
    decision = PolicyDecided(effect="deny", ground=DecisionGround.RULE, rule="keep", policy="1", session="a", call="1")
    refusal = MessageSent(
        at="client", sender="server", message=call.message.reply({"isError": True}), session="a", call="1"
    )
    span = exported(call, decision, refusal)
    assert (span.kind, span.trace_id, span.parent_span_id) == (Span.SPAN_KIND_SERVER, b"\xab" * 16, b"\xcd" * 8)
    assert facts(span).items() >= {"error.type": "tool_error", "toolvet.delivered": False}.items()
    assert facts(span.events[0]) == {"effect": "deny", "ground": "rule", "rule": "keep"}


@pytest.mark.parametrize(
    ("at", "code", "is_error"), [("client", -32602, False), ("client", -32603, True), ("server", -32602, True)]
)
def test_a_callers_mistake_is_an_error_only_in_the_callers_span(at, code, is_error):
    where = {"at": at, "session": "a", "call": "1"}
    request = Message.request(1, "tools/call", {"name": "delete"})
    reply = request.error_reply(code, "no")
    span = exported(
        MessageSent(sender="client", message=request, **where), MessageSent(sender="server", message=reply, **where)
    )
    assert facts(span)["rpc.status_code"] == facts(span)["rpc.response.status_code"] == str(code)
    assert ("error.type" in facts(span)) == (span.status.code == Status.STATUS_CODE_ERROR) == is_error


def test_a_call_with_no_reply_is_an_error():
    lost = Unanswered(
        at="client", id=1, outcome="unknown", cause=Cause.TIMEOUT, detail="no reply", session="a", call="1"
    )
    span = exported(proxied_call(), lost)
    assert (span.status.code, facts(span)["error.type"]) == (Status.STATUS_CODE_ERROR, "timeout")


def test_a_long_trace_goes_in_batches_that_join_into_one_file():
    bodies = list(otlp.encode_requests(build_spans(HEADER, map(proxied_call, range(1_200))), "protobuf", "toolvet"))
    whole = ExportTraceServiceRequest.FromString(b"".join(bodies))
    assert len(bodies) == 3
    assert len({span.span_id for batch in whole.resource_spans for span in batch.scope_spans[0].spans}) == 1_200
