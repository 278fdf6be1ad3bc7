import pytest

from tests.support import CASES_SERVER, ROOT, toolvet


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "t.jsonl"
    words = ["call", "get_case", "-a", "id=fake-key-1", "--env", "API_KEY=fake-key-1", "--trace", path]
    toolvet(*words, "--", *CASES_SERVER, cwd=tmp_path)
    return path


def test_show_is_a_masked_timeline_with_filters(trace):
    whole = toolvet("trace", "show", trace).out
    assert "→ tools/list" in whole
    assert "fake-key-1" not in whole + trace.read_text()
    asked, answered = toolvet("trace", "show", trace, "--tool", "get_*").out.splitlines()
    assert '→ call get_case {"id":"[secret:' in asked
    assert "FAILED: There is no case" in answered
    assert toolvet("trace", "show", trace, "--problems").out == answered + "\n"
    [event] = toolvet("trace", "show", trace, "--type", "connected", "--json").json["events"]
    assert event["revision"] == "2026-07-28"


def test_verify_distinguishes_whole_altered_and_truncated_traces(trace):
    data = trace.read_bytes()
    assert toolvet("trace", "verify", trace, "--key", "own").code == 0
    trace.write_bytes(data.replace(b"There is no", b"There is a"))
    assert toolvet("trace", "verify", trace).code == 1
    trace.write_bytes(data[:-40])
    assert toolvet("trace", "verify", trace, "--json").json["integrity"] == "incomplete"
    assert toolvet("trace", "verify", trace).code == 3


@pytest.mark.parametrize("command", ["show", "verify"])
def test_a_file_that_is_not_a_trace_exits_2(tmp_path, command):
    (tmp_path / "notes").write_text("one\ntwo\n")
    for name in ("notes", "absent", "."):
        assert toolvet("trace", command, name, cwd=tmp_path).code == 2


def test_a_timestamp_out_of_range_gives_an_error_without_a_traceback(tmp_path):
    text = (ROOT / "tests/formats/trace-1.jsonl").read_text()
    (tmp_path / "odd.jsonl").write_text(text.replace('"time":1', '"time":1000001'))
    ran = toolvet("trace", "show", tmp_path / "odd.jsonl")
    assert ran.code == 2 and "odd.jsonl" in ran.err
