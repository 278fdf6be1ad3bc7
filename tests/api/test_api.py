import re
import subprocess
import sys

import pytest

import toolvet
from tests.support import CASES_SERVER, ROOT, entry, write_config
from toolvet.core.wire import Message

CASES = entry(CASES_SERVER, probes=[{"tool": "search", "arguments": {"query": "tea"}}])
TESTS = """
import pytest
from toolvet import NoReplyError, Project

@pytest.mark.toolvet("cases", transports=["stdio", "http", "sse"])
def test_search(toolvet_server):
    toolvet_server.call("search", query="tea").assert_matches({"results": [{"id": int, "title": str}, ...]})

@pytest.mark.toolvet("cases", faults=[{"kind": "tool_error"}])
def test_fault(toolvet_server):
    assert toolvet_server.call("search").is_error

@pytest.mark.toolvet("cases")
def test_url(toolvet_url):
    with Project(url=toolvet_url).connect() as server:
        assert server.call("get_case", id=42).data["id"] == 42
"""


@pytest.fixture
def project(tmp_path):
    return toolvet.Project(write_config(tmp_path, servers={"cases": CASES}))


def test_an_ellipsis_repeats_the_item_before_it_wherever_it_stands():
    def assert_matches(expected, items):
        message = Message.request(1, "tools/call").reply({"structuredContent": {"items": items}})
        toolvet.Reply("list", message, None, "", None, []).assert_matches({"items": expected})

    for items in (["head", 1, None], ["head", 1, 2, 3, None]):
        assert_matches(["head", int, ..., None], items)
    for items in (["head", None], ["head", 1, 2, 3], ["head", 1, "2", None]):
        with pytest.raises(AssertionError):
            assert_matches(["head", int, ..., None], items)
    for expected in ([...], [..., int], [int, ..., str, ...]):
        with pytest.raises(ValueError, match="repeats the item before it"):
            assert_matches(expected, [1])


def test_a_failure_shows_where_the_reply_differs(project):
    with project.connect() as server:
        reply = server.call("search", query="tea")
        for expected, said in [
            ({"items": list}, "/items: is missing. There is: results"),
            ({"results": [{"id": str}, ...]}, "/results/1/id: is 42, expected any string"),
            ({"results": [dict]}, "/results: has 2 items, expected 1"),
        ]:
            with pytest.raises(AssertionError, match=said):
                reply.assert_matches(expected)
        with pytest.raises(AssertionError, match="has 0 items"):
            server.call("search", query="coffee").assert_matches({"results": [dict, ...]})
        with pytest.raises(AssertionError, match="only the sandbox has sensors"):
            reply.assert_effects()
        with pytest.raises(AssertionError, match="has no contract"):
            reply.assert_contract()


def test_assert_contract_compares_a_reply_with_the_lock(project):
    lock = project.lock()
    assert project.check().exit_code() == toolvet.diff(lock, lock).exit_code() == 0
    with project.connect() as server:
        server.call("search").assert_contract()
    with (
        project.connect(faults=[{"kind": "rename_field", "field": "results"}]) as server,
        pytest.raises(AssertionError, match='"results" is gone'),
    ):
        server.call("search").assert_contract()


async def test_effects_are_seen_in_the_sandbox(tmp_path):
    async with toolvet.AsyncProject(write_config(tmp_path, servers={"cases": CASES})).connect(sandbox=True) as server:
        (await server.call("search")).assert_effects()
        with pytest.raises(AssertionError, match="are: write"):
            (await server.call("export", path="all.json")).assert_effects()
    assert [path.name for path in tmp_path.iterdir()] == ["toolvet.yaml"]


def test_a_lost_reply_raises_and_says_that_the_call_was_sent(project):
    with (
        project.connect(faults=[{"kind": "lose_reply"}], timeout_s=3) as server,
        pytest.raises(toolvet.NoReplyError) as raised,
    ):
        server.call("update", id=42, status="closed")
    assert raised.value.sent and "may have taken effect" in str(raised.value)


def test_an_unknown_server_or_keyword_is_named_in_the_error(project):
    with pytest.raises(toolvet.UsageError, match='Did you mean "cases"'), project.connect("casse"):
        pass
    with pytest.raises(TypeError, match="sandboxed"), project.connect(sandboxed=True):
        pass


def test_the_plugin_runs_live_records_and_replays_with_no_server(pytester):
    write_config(pytester.path, servers={"cases": CASES})
    pytester.makepyfile(test_cases=TESTS)
    plain = ["-p", "no:asyncio", "-p", "no:hypothesispytest"]
    pytester.runpytest_subprocess(*plain, "--toolvet-record").assert_outcomes(passed=5)
    write_config(pytester.path, servers={"cases": entry(["absent"])})
    pytester.runpytest_subprocess(*plain, "--toolvet-mode", "replay").assert_outcomes(passed=5)
    pytester.runpytest_subprocess(*plain).assert_outcomes(errors=4, failed=1)


def test_the_plugin_never_runs_a_test_live_that_asks_for_the_sandbox(pytester):
    write_config(pytester.path, servers={"cases": CASES})
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.toolvet(sandbox=True)
        def test_asks(toolvet_server):
            toolvet_server.call("export", path="all.json").assert_effects("write")

        @pytest.mark.toolvet(sandbox=True, mode="live")
        def test_contradicts(toolvet_server):
            toolvet_server.call("export", path="all.json")
        """
    )
    ran = pytester.runpytest_subprocess("-p", "no:asyncio", "-p", "no:hypothesispytest", "--toolvet-mode", "live")
    ran.assert_outcomes(passed=1, errors=1)
    assert "contradicts its sandbox=True" in ran.stdout.str() and not (pytester.path / "all.json").exists()


def test_a_refusal_by_the_policy_is_not_blamed_on_the_servers_contract(tmp_path):
    project = toolvet.Project(write_config(tmp_path, servers={"cases": CASES}, policy={"rules": []}))
    with project.connect(policy=True) as server, pytest.raises(AssertionError, match="the policy answered in place"):
        server.call("search").assert_contract()


def test_the_plugin_imports_nothing_until_it_is_used():
    code = "import sys, toolvet.pytest_plugin; print(sorted(name for name in sys.modules if 'toolvet' in name))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip()
        == "['toolvet', 'toolvet.pytest_plugin']"
    )


def test_toolvet_never_imports_mcp():
    assert not [
        path for path in (ROOT / "src").rglob("*.py") if re.search(r"(?m)^\s*(from|import) mcp\b", path.read_text())
    ]
