import pytest

from tests.contract.lint.linting import MODERN, exchange, findings, results, sent, severities, tool
from toolvet.core.results import Reason, State
from toolvet.core.wire.revisions import META_VERSION

TEXT = {"content": [{"type": "text", "text": "hello"}]}
COUNTER = tool("count", outputSchema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}


def test_an_ordinary_session_has_no_finding():
    events = exchange("initialize", GREETING) + exchange("tools/call", TEXT, 2, name="search")
    assert findings("", tool(), events=events) == []


def test_banners_are_one_warning_with_their_text():
    [finding] = findings("framing", events=[sent("server", b"Listening %d" % n) for n in range(30)])
    assert (finding.severity, finding.evidence[0].detail) == ("warning", "Listening 0")
    assert finding.evidence[-1].summary == "and 20 more"


@pytest.mark.parametrize(
    ("check", "raw", "severity"),
    [
        ("framing", b'{"jsonrpc":"2.0","id":1,"resu', "error"),
        ("framing", b'{"jsonrpc":"2.0","id":1,"result":{"a":NaN}}', "error"),
        ("framing", b'{"jsonrpc":"2.0","id":1,"result":{"a":1,"a":2}}', "warning"),
        ("jsonrpc", b'{"id":1,"result":{}}', "error"),
        ("jsonrpc", b'{"jsonrpc":"2.0","id":1,"result":[]}', "error"),
        ("jsonrpc", b'{"jsonrpc":"2.0","id":"1","result":{}}', "error"),
        ("jsonrpc", b'{"jsonrpc":"2.0","id":1,"error":"no"}', "error"),
        ("jsonrpc", b'[{"jsonrpc":"2.0","id":1,"result":{}}]', "error"),
    ],
)
def test_a_malformed_reply_is_found(check, raw, severity):
    assert severities(check, events=[sent("client", {"id": 1, "method": "ping"}), sent("server", raw)]) == [severity]


def test_a_second_reply_is_found():
    [finding] = findings("jsonrpc", events=[*exchange("ping", {}), sent("server", {"id": 1, "result": {}})])
    assert "twice" in finding.message


@pytest.mark.parametrize("result", [{}, {"content": [{"type": "video"}]}, TEXT | {"isError": "false"}])
def test_a_malformed_tool_result_names_its_tool(result):
    found = findings("replies", events=exchange("tools/call", result, name="search"))
    assert [(each.tool, each.severity) for each in found] == [("search", "error")]


def test_a_modern_list_needs_its_type_and_cache_hints():
    def listed(result):
        return severities(
            "replies", events=exchange("tools/list", result, _meta={META_VERSION: MODERN}), revision=MODERN
        )

    assert listed({"tools": []}) == ["error"]
    assert listed({"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}) == []


def test_a_request_needs_the_clients_capability():
    events = [*exchange("initialize", GREETING, capabilities={}), sent("server", {"id": 1, "method": "roots/list"})]
    assert severities("capabilities", events=events) == ["warning"]


@pytest.mark.parametrize(("steps", "verdict"), [([1, 2], []), ([2, 2], ["warning"])])
def test_progress_must_rise(steps, verdict):
    request, reply = exchange("tools/call", TEXT, name="search", _meta={"progressToken": 7})
    notes = [{"method": "notifications/progress", "params": {"progressToken": 7, "progress": n}} for n in steps]
    assert severities("progress", events=[request, *(sent("server", note) for note in notes), reply]) == verdict


def output_schema_verdict(result):
    [verdict] = results("output_schema", COUNTER, events=exchange("tools/call", result, name="count"))
    return verdict


def test_a_reply_that_violates_its_schema_shows_path_expected_and_actual():
    [evidence] = output_schema_verdict(TEXT | {"structuredContent": {"n": "three"}}).evidence
    assert evidence.pointer == "/structuredContent/n"
    assert evidence.detail == 'expected: {"type":"integer"}\nactual:   "three"'


def test_a_schema_is_tested_only_by_a_success():
    assert output_schema_verdict(TEXT | {"structuredContent": {"n": 3}}).state is State.NO_FINDING_OBSERVED
    assert output_schema_verdict(TEXT).severity == "error"
    assert output_schema_verdict(TEXT | {"isError": True}).reason is Reason.EVIDENCE_MISSING
