"""Each server, and each of its lists, gets its own result. One that fails hides nothing of the others."""

import json
import os

import pytest

from tests.proxy.harness import serving
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project, ToolvetError

GOOD = """
@tool(annotations={"readOnlyHint": True})
def greet():
    return "hello"
"""
LISTS = """
import os
GREETING["capabilities"] |= {"resources": {}, "prompts": {}}
on("prompts/list")(lambda request: {"prompts": [{"name": "welcome"}]})
on("resources/templates/list")(lambda request: {"resourceTemplates": [{"name": "n", "uriTemplate": "note://{id}"}]})
on("prompts/get")(lambda request: {"messages": [{"role": "user", "content": {"type": "text", "text": "Hello."}}]})
on("resources/read")(lambda request: {"contents": [{"uri": request["params"]["uri"], "text": "tea"}]})

@on("resources/list")
def resources(request):
    if os.environ["RESOURCES"] == "exits":
        os._exit(1)
    if os.environ["RESOURCES"] == "errs":
        return send(id=request["id"], error={"code": -32603, "message": "the index is down"})
    return {"resources": [{"name": "a", "uri": "note://a"}]}
"""


@pytest.fixture
def folder(tmp_path):
    assert "NEVER_SET" not in os.environ
    good = entry(scripted_server(tmp_path, GOOD), probes=[{"tool": "greet"}])
    write_config(tmp_path, servers={"broken": good | {"env": {"KEY": "${NEVER_SET}"}}, "good": good})
    return tmp_path


def with_resources(folder, behaviour):
    server = entry(scripted_server(folder, GOOD + LISTS), env={"RESOURCES": behaviour}, probes=[{"tool": "greet"}])
    return Project(write_config(folder, servers={"s": server}))


@pytest.mark.parametrize("words", [["audit", "--calls", 4], ["fuzz", "--calls", 8], ["check"], ["watch", "--once"]])
def test_an_unset_variable_is_the_result_of_its_own_server(folder, words):
    ran = toolvet(*words, "--json", cwd=folder)
    assert ran.code == 3
    assert {result["state"] for result in ran.results("", server="broken")} == {"not_tested"}
    assert ran.results("", server="good", state="no_finding_observed")
    assert any(reason.startswith("broken: ") and "NEVER_SET is not set" in reason for reason in ran.json["incomplete"])
    alone = toolvet(*words, "broken", cwd=folder)
    assert alone.code == 2 and "NEVER_SET is not set" in alone.err


def test_lock_writes_the_other_servers_and_a_mistake_outranks_a_failure(folder):
    servers = json.loads((folder / "toolvet.yaml").read_text())["servers"]
    write_config(folder, servers=servers | {"dies": entry(scripted_server(folder, "sys.exit(1)", "dies.py"))})
    ran = toolvet("lock", "--json", cwd=folder)
    states = {name: server["state"] for name, server in ran.json["servers"].items()}
    assert (ran.code, states) == (2, {"broken": "failed", "good": "new", "dies": "failed"})
    assert list(json.loads((folder / "toolvet.lock").read_text())["servers"]) == ["good"]


def test_the_proxy_serves_the_other_servers(folder):
    with serving("proxy", cwd=folder) as (_, address):
        with Project(url=f"{address}/good/mcp").connect() as server:
            assert server.call("greet").text == "hello"
        with pytest.raises(ToolvetError, match="NEVER_SET"), Project(url=f"{address}/broken/mcp").connect():
            pass


@pytest.mark.parametrize("behaviour", ["errs", "exits"])
def test_a_list_that_fails_hides_no_other_and_is_not_taken_for_empty(tmp_path, behaviour):
    lock = with_resources(tmp_path, "works").lock()
    locked, project = lock.read_text(), with_resources(tmp_path, behaviour)
    results = project.check().results
    [failure] = [result for result in results if result.severity == "error"]
    assert failure.check == "health.list" and "resources/list" in failure.message
    states = {(result.check, result.state) for result in results}
    assert states >= {
        (check, "no_finding_observed") for check in ("contract.tools", "contract.prompts", "health.probes")
    }
    assert ("contract.resources", "not_tested") in states and ("contract.resources", "finding") not in states
    assert project.lock().read_text() == locked


@pytest.mark.parametrize("behaviour", ["errs", "exits"])
def test_an_audit_exercises_the_tools_of_a_server_whose_resources_fail(tmp_path, behaviour):
    with_resources(tmp_path, behaviour)
    report = toolvet("audit", "--calls", 4, "--json", cwd=tmp_path).json
    assert [(each["tool"], each["exercised"]) for each in report["observed"]] == [("greet", True)]
    assert any("resources/list" in caveat for caveat in report["audits"][0]["caveats"])


def test_the_inspector_shows_the_templates_when_the_resources_fail(tmp_path):
    with_resources(tmp_path, "errs")
    ran = toolvet("resources", cwd=tmp_path)
    assert ran.code == 1 and "note://{id}" in ran.out and "the index is down" in ran.err
