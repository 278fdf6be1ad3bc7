"""The order and the number of the explorer's calls, and what it finds with the help of the stand-in."""

import json
from collections import Counter

import pytest

from tests.scenario.project import DONE, run, script
from tests.support import NODE, entry, scripted_server, toolvet, write_config
from toolvet import Project

API = """
import urllib.error, urllib.request

def api(path, method="GET", body=None):
    request = urllib.request.Request("http://api.tea.example:8080" + path, body and json.dumps(body).encode())
    request.method = method
    return json.loads(urllib.request.urlopen(request).read() or "null")
"""
TEA_ROOM = """
PLAN = api("/account")["subscription"]["tier"]

@tool(outputSchema={"type": "object", "required": ["pots"]})
def get_tea(name):
    return {"origin": api("/teas/" + name)["origin"]["country"]}

@tool(annotations={"readOnlyHint": True})
def get_shelf():
    try:
        return api("/shelves/1")
    except urllib.error.HTTPError:
        return api("/shelves", "POST", {"name": "new"})

@tool()
def purge_orders():
    orders = api("/orders")
    return {"purged": [api("/orders/" + each["id"], "DELETE") for each in orders] if isinstance(orders, list) else 0}

@tool()
def rename_tea(name):
    return api("/teas/" + api("/teas/" + name)["revision"]["slug"], "PATCH", {"name": name})
"""
NODE_SERVER = """
const get = async (path) => (await fetch("https://api.tea.example" + path)).json();
const tools = {
  list_teas: async () => (await get("/teas")).map((tea) => tea.grower.region.toUpperCase()),
  get_menu: async () => { const { courses } = await get("/menu"); return courses.map((course) => course.name); },
};
require("readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  const send = (more) => id !== undefined && console.log(JSON.stringify({ jsonrpc: "2.0", id, ...more }));
  const text = (value, isError) => send({ result: { content: [{ type: "text", text: value }], isError } });
  if (method === "initialize")
    send({ result: { ...params, capabilities: { tools: {} }, serverInfo: params.clientInfo } });
  else if (method === "tools/list")
    send({ result: { tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) } });
  else if (method !== "tools/call") send({ error: { code: -32601, message: "unknown" } });
  else tools[params.name]().then((value) => text(JSON.stringify(value), false), (error) => text(error.message, true));
});
"""


def server(folder, source):
    (folder / "code").mkdir()
    return scripted_server(folder / "code", source)


def called_tools(folder):
    [trace] = folder.glob(".toolvet/**/*.jsonl")
    messages = [json.loads(line).get("message") for line in trace.read_text().splitlines()]
    messages = [json.loads(each) if isinstance(each, str) else each for each in messages if each]
    return [each["params"]["name"] for each in messages if each.get("method") == "tools/call"]


def test_tools_run_on_and_writes_that_depend_on_an_answer_are_found(tmp_path):
    command = server(tmp_path, API + TEA_ROOM)
    ran = toolvet("audit", "--json", "--", *command, cwd=tmp_path)
    assert {seen["tool"]: seen["service"] for seen in ran.json["observed"]} == {
        "get_tea": "reads",
        "get_shelf": "writes",
        "purge_orders": "writes",
        "rename_tea": "writes",
    }
    errors = {(each["tool"], each["check"]) for each in ran.json["results"] if each["severity"] == "error"}
    assert errors == {("get_shelf", "audit.annotation_divergence")}
    called = called_tools(tmp_path)
    assert (len(set(called[:4])), len(called)) == (4, ran.json["audits"][0]["spent"]["calls"])


def test_errors_of_javascript_are_enough_to_learn_from(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/server.js").write_text(NODE_SERVER)
    ran = toolvet("audit", "--json", "--", NODE, tmp_path / "code/server.js", cwd=tmp_path)
    assert [seen["service"] for seen in ran.json["observed"]] == ["reads", "reads"]


def test_a_lock_made_with_learnt_answers_does_not_drift(tmp_path):
    source = API + TEA_ROOM.replace('outputSchema={"type": "object", "required": ["pots"]}', "")
    write_config(tmp_path, servers={"tea": entry(server(tmp_path, source), sandbox={})})
    assert toolvet("lock", "--explore", cwd=tmp_path).code == 0
    ran = toolvet("check", "--json", cwd=tmp_path)
    assert {each["severity"] for each in ran.results("contract")} == {None}
    assert "PATCH /teas/" in (tmp_path / "toolvet.lock").read_text()


def test_every_tool_of_a_large_server_is_tried_before_any_is_retried(tmp_path):
    source = """
    def refuse(name, colour, size):
        raise ValueError("the licence has run out")

    for index in range(70):
        tool(name=f"{('get', 'create', 'delete')[index % 3]}_thing{index}")(refuse if index < 3 else lambda: "ok")
    """
    ran = toolvet("audit", "--json", "--calls", "110", "--", *server(tmp_path, source), cwd=tmp_path)
    called = called_tools(tmp_path)
    assert len(set(called[:70])) == len(ran.json["observed"]) == 70 < len(called) <= 110


def test_the_explorer_follows_gates_modes_and_restarts_and_gives_up_on_a_hopeless_tool(tmp_path):
    source = """
    import os
    state = set()

    @tool()
    def switch_on():
        state.add("on")
        return "ready"

    @tool()
    def add_note(text):
        if "on" not in state:
            raise ValueError("call switch_on first")
        open("note.txt", "a").write(text)
        return "added"

    MODES = {"action": {"enum": ["show", "wipe"]}, "target": {"type": "string"}}
    @tool(inputSchema={"properties": MODES, "required": ["action"]}, annotations={"readOnlyHint": True})
    def manage(action, target=None):
        if action == "wipe":
            if not target:
                raise ValueError("target is required")
            open("notes.txt", "w").close()
        return "done"

    @tool()
    def get_crash():
        os._exit(1)

    @tool(inputSchema={"properties": dict.fromkeys("abcdefgh", {"enum": [1, 2, 3, 4, 5, 6]})})
    def get_nothing(**_):
        raise ValueError("the licence has run out")
    """
    ran = toolvet("audit", "--json", "--", *server(tmp_path, source), cwd=tmp_path)
    assert {seen["tool"] for seen in ran.json["observed"] if "write" in seen["effects"]} == {"add_note", "manage"}
    counts = Counter(called_tools(tmp_path))
    assert counts["get_crash"] == 2 and counts["get_nothing"] < 60


def test_tools_that_a_call_switched_on_are_not_said_to_disappear_at_a_restart(tmp_path):
    source = """
    @tool()
    def enable_more():
        tool(name="get_more")(lambda: "more")
        return "enabled"
    """
    ran = toolvet("audit", "--json", "--", *server(tmp_path, source), cwd=tmp_path)
    [drift] = ran.results("audit.schema_drift", tool="get_more")
    assert "It appeared after a call of enable_more" in drift["message"]


@pytest.fixture
def described_api(tmp_path):
    """A sandboxed server whose API the user has described."""
    example = {"content": {"application/json": {"example": {"pots": 7}}}}
    (tmp_path / "api.json").write_text(json.dumps({"paths": {"/teas/{id}": {"get": {"responses": {"200": example}}}}}))
    command = server(tmp_path, API + "@tool()\ndef get(path):\n    return api(path)")
    return entry(command, sandbox={}, services={"api.tea.example": {"openapi": "api.json"}})


def test_a_server_in_a_test_gets_answers_from_the_users_file_or_made_up_ones(tmp_path, described_api):
    with Project(write_config(tmp_path, servers={"tea": described_api})).connect() as connected:
        assert connected.call("get", path="/teas/green").data == {"pots": 7}
        assert connected.call("get", path="/cups/1").data["id"] == "1"


async def test_a_server_in_a_trial_gets_the_same_answers(tmp_path, described_api):
    agent = script({"call": "tea/get", "arguments": {"path": "/teas/green"}}, DONE)
    must = {"id": "reads", "must": {"tool": "tea/get"}}
    done = await run(tmp_path, agent, {"servers": {"tea": described_api}}, trials=1, invariants=[must])
    assert "reads" in done.results("no_finding_observed")
    assert [trace for trace in tmp_path.glob(".toolvet/**/*.jsonl") if '"pots":7' in trace.read_text().replace(" ", "")]


def test_probes_are_made_again_after_the_survey_and_an_unlisted_argument_is_found(tmp_path):
    source = """
    state = []

    @tool()
    def choose_project(code):
        if code != "x-77":
            raise ValueError("no such project")
        state.append(code)
        return "chosen"

    @tool(inputSchema={"type": "object"})
    def greet(who):
        return f"Welcome to {state[0]}"

    @tool(inputSchema={"properties": {"order": {"enum": list({"date", "name", "size", "kind"})}}})
    def clear_project(order=None):
        state.clear()
        return "cleared"
    """
    probes = [{"tool": "choose_project", "arguments": {"code": "x-77"}}]
    write_config(tmp_path, servers={"s": entry(server(tmp_path, source), probes=probes)})
    ran = toolvet("audit", "--json", cwd=tmp_path)
    assert [seen["exercised"] for seen in ran.json["observed"]] == [True] * 3
    assert {each["severity"] for each in ran.results("audit.schema_drift")} == {None}
