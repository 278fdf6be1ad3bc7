import pytest

from tests.support import CASES_SERVER, TOOLVET
from toolvet import Project


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Project(command=CASES_SERVER).connect(record="cases.jsonl") as server:
        server.call("get_case", id=42)
        server.call("update", id=42, status="closed", note="first")
        server.call("get_case", id=42)
    (tmp_path / "cases.db").unlink()
    return lambda *options: Project(command=[*TOOLVET, "mock", "cases.jsonl", *options]).connect()


def test_repeated_calls_come_in_their_order_whatever_the_order_of_keys(mock, tmp_path):
    with mock() as server:
        assert [server.call("get_case", id=42).data["status"] for _ in range(3)] == ["open", "closed", "closed"]
        assert not server.call("update", note="first", status="closed", id=42.0).is_error
    assert not (tmp_path / "cases.db").exists()


def test_a_call_that_was_never_recorded_names_the_nearest_unless_the_argument_is_ignored(mock):
    with mock() as server:
        reply = server.call("update", id=42, status="closed", note="second")
        assert reply.is_error and "first" in reply.text
    with mock("--ignore", "note") as server:
        assert not server.call("update", id=42, status="closed", note="second").is_error


def test_a_written_reply_overrides_the_recorded_one(mock, tmp_path):
    (tmp_path / "replies.yaml").write_text(
        "replies:\n  - {tool: get_case, arguments: {id: 42}, json: {status: lost}, times: 1}\n"
    )
    with mock("--replies", "replies.yaml") as server:
        assert [server.call("get_case", id=42).data["status"] for _ in range(2)] == ["lost", "open"]
