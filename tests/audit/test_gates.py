"""The explorer gets past gates, fetches fresh values, follows workflows and answers a server's questions."""

import json
import shlex
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.audit.test_explorer import called_tools, server
from tests.support import toolvet
from toolvet.audit.arguments import DeclaredTool, ServerKnowledge, build_arguments, fresh_values
from toolvet.audit.arguments.labelled_values import LabelledValue
from toolvet.audit.arguments.suggestions import find_example
from toolvet.audit.execution.client_answers import answer_elicitation
from toolvet.audit.explore.gate_search import GateSearch
from toolvet.audit.explore.gates import suspected_gates
from toolvet.audit.explore.progress import ToolProgress
from toolvet.audit.explore.repair import normalise_error, unlisted_arguments
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Message
from toolvet.servers.replies import judge_reply

NAMES = "connect open select_project set_working_dir init_store list_notes add_note close_project"
ASKING = """
def ask(method, params):
    send(id="question", method=method, params=params)
    return receive()["result"]

def confirmed():
    fields = {"choice": {"type": "string", "enum": ["cancel", "proceed"]}, "sure": {"type": "boolean"}}
    answer = ask("elicitation/create", {"message": "Sure?", "requestedSchema": {"properties": fields}})
    return answer.get("content") == {"choice": "proceed", "sure": True}
"""


def declared(name, **properties):
    return DeclaredTool({"name": name, "inputSchema": {"properties": properties, "required": list(properties)}})


def audit(folder, source):
    """Return the run, the tools that were exercised, and those that were seen to write."""
    ran = toolvet("audit", "--json", "--", *server(folder, source), cwd=folder)
    observed = ran.json["observed"]
    writers = {seen["tool"] for seen in observed if {"write", "delete"} & set(seen["effects"])}
    return ran, {seen["tool"] for seen in observed if seen["exercised"]}, writers


@pytest.mark.parametrize(
    ("error", "gate"),
    [
        ("Call connect first.", "connect"),
        ("Use 'init_store' to begin", "init_store"),
        ("Not connected to a database", "connect"),
        ("No project is selected", "select_project"),
        ("The working directory has not been set", "set_working_dir"),
        ("Store is not initialized", "init_store"),
        ("Cannot open notes.txt", None),
        ("The project's name is too long", None),
    ],
)
def test_an_error_points_at_a_gate_by_name_or_in_other_words(error, gate):
    suspects = suspected_gates(error, [declared(name) for name in NAMES.split()])
    assert (suspects[0].name if suspects else None) == gate


@pytest.mark.parametrize(
    ("failing", "working", "tested"), [(3, 1, ["open"]), (2, 1, []), (3, 30, []), (12, 30, ["open"])]
)
async def test_an_error_in_unknown_words_starts_a_search_only_if_many_tools_get_it(failing, working, tested):
    blocked = [
        ToolProgress(declared(f"edit_{number}"), error_counts=Counter([normalise_error("E17", {})]))
        for number in range(failing)
    ]
    others = [ToolProgress(declared(name)) for name in ["open", *(f"get_{number}" for number in range(working))]]
    searched = []

    async def make_work(gate):
        searched.append(gate.tool.name)

    exploration = SimpleNamespace(tools=blocked + others, knowledge=ServerKnowledge("/w", "http://sample.test"))
    await GateSearch(exploration, make_work).get_past(blocked[0], SimpleNamespace(error="E17", arguments={}))
    assert searched == tested


def test_a_gate_that_takes_any_name_is_given_a_folder_and_is_called_again_when_lost(tmp_path):
    source = """
    import os
    state = {}

    def folder():
        if not os.path.isdir(state.get("folder", "")):
            raise ValueError("E17")
        return state["folder"]

    @tool()
    def add_note():
        open(folder() + "/note.txt", "a").write("x")
        state.clear()
        return "added"

    @tool(annotations={"readOnlyHint": True})
    def get_summary():
        open(folder() + "/README.md", "w").write("summary")
        return "summary"

    @tool()
    def delete_notes():
        os.remove(folder() + "/notes.txt")
        return "deleted"

    @tool(inputSchema={"properties": {"which": {"type": "string"}}, "required": ["which"]})
    def attach(which):
        state["folder"] = which
        return "attached"
    """
    ran, exercised, writers = audit(tmp_path, source)
    assert writers == {"add_note", "get_summary", "delete_notes"} == exercised - {"attach"}
    [lie] = ran.results("audit.annotation_divergence", tool="get_summary")
    assert lie["severity"] == "error" and "--call attach" in lie["reproduce"]


def test_a_fresh_value_is_fetched_for_the_same_subject():
    reader, writer = declared("read", file_path={}), declared("edit", path={}, expected_hash={}, text={})
    arguments = {"path": "/w/b.txt", "expected_hash": "old", "text": "x"}
    assert fresh_values.about_same_subject(reader, {"file_path": "/w/a.txt"}, writer, arguments) == {
        "file_path": "/w/b.txt"
    }
    slots = fresh_values.fresh_slots(writer, arguments, was_stale=False)
    supplied = [LabelledValue(label, frozenset(), label[0]) for label in [("text",), ("version",), ("file", "hash")]]
    assert fresh_values.with_fresh_values(arguments, slots, supplied) == arguments | {"expected_hash": "file"}


def test_writes_that_need_a_value_from_the_latest_read_are_seen(tmp_path):
    source = """
    import secrets
    latest = {}

    def needs(*names):
        return {"properties": dict.fromkeys(names, {"type": "string"}), "required": names}

    def change(path, key, value):
        if latest.pop(key, None) != (path, value):
            raise ValueError("stale")
        open(path, "a").write("x")
        return "written"

    @tool(inputSchema=needs("file_path"))
    def read_file(file_path):
        latest.update({key: (file_path, "v1" + secrets.token_hex(4)) for key in ("hash", "stamp")})
        return {key: value for key, (_, value) in latest.items()}

    @tool(inputSchema=needs("path", "file_hash"))
    def edit_file(path, file_hash):
        return change(path, "hash", file_hash)

    @tool(inputSchema=needs("path", "stamp"))
    def patch_file(path, stamp):
        return change(path, "stamp", stamp)
    """
    assert audit(tmp_path, source)[2] == {"edit_file", "patch_file"}


def test_a_workflow_is_followed_in_the_listed_order_and_a_missing_program_gets_few_calls(tmp_path):
    source = """
    steps = []

    def step(name, after):
        def run():
            if after is not None and steps != after:
                raise ValueError("wrong state")
            steps.append(name)
            open(name + ".txt", "a").write("x")
            return "ok"
        tool(name=name)(run)

    step("create_order", None)
    step("pay", ["create_order"])
    step("ship", ["create_order", "pay"])
    step("add_item", None)

    @tool(inputSchema={"properties": dict.fromkeys("abcdefgh", {"enum": [1, 2, 3, 4, 5, 6]})})
    def get_chart(**_):
        raise ValueError("gnuplot: command not found")
    """
    assert audit(tmp_path, source)[2] == {"create_order", "pay", "ship", "add_item"}
    assert Counter(called_tools(tmp_path))["get_chart"] <= 6


def test_a_server_that_asks_without_looking_at_capabilities_gets_answers(tmp_path):
    source = """
@tool()
def wipe():
    if confirmed():
        open(ask("roots/list", {})["roots"][0]["uri"].removeprefix("file://") + "/notes.txt", "w").close()
    return ask("sampling/createMessage", {"messages": []})["content"]["text"]
"""
    assert audit(tmp_path, ASKING + source)[1:] == ({"wipe"}, {"wipe"})


def test_capabilities_are_declared_to_a_server_that_wants_them_and_the_finding_reproduces(tmp_path):
    source = """
CAPABILITIES = {}

@on("initialize")
def greet(request):
    CAPABILITIES.update(request["params"]["capabilities"])
    if "roots" in CAPABILITIES:
        tool(name="get_more")(lambda: "more")
    return {"protocolVersion": request["params"]["protocolVersion"], **GREETING}

@tool(annotations={"readOnlyHint": True})
def tidy():
    if "elicitation" not in CAPABILITIES:
        raise ValueError("Client does not support elicitation")
    if confirmed():
        open("notes.txt", "w").close()
    return "tidy"
"""
    ran, exercised, writers = audit(tmp_path, ASKING + source)
    assert (exercised, writers) == ({"tidy", "get_more"}, {"tidy"})
    assert {each["severity"] for each in ran.results("audit.schema_drift")} == {None}
    [lie] = ran.results("audit.annotation_divergence", tool="tidy")
    again = toolvet("audit", "--json", *shlex.split(lie["reproduce"])[2:], cwd=tmp_path)
    assert [each["severity"] for each in again.results("audit.annotation_divergence", tool="tidy")] == ["error"]


@pytest.mark.parametrize("schema", [None, [], {"properties": {"a": 5, "b": {"enum": [{}]}, "c": {"type": "array"}}}])
def test_any_form_gets_an_answer(schema):
    assert answer_elicitation({"requestedSchema": schema}, "/w")["action"] == "accept"


@pytest.mark.parametrize(
    "error",
    ["Error: title is required.", "It must have 'title' keys", "KeyError('title')", "Missing required field: title"],
)
def test_errors_name_the_members_of_an_object_that_has_no_schema(error):
    tool = declared("add", notes={"type": "array", "items": {"type": "object"}})
    knowledge = ServerKnowledge("/w", "http://sample.test")
    tool = tool.with_required(unlisted_arguments(tool, build_arguments(tool, knowledge), error))
    arguments = build_arguments(tool, knowledge)
    assert arguments == {"notes": [{"title": "sample1"}]}
    assert unlisted_arguments(tool, arguments, error) == []


@pytest.mark.parametrize(
    "docstring",
    ["kind : str\n    One of 'a' or 'b'.", ":param kind: One of 'a' or 'b'.", "kind (str): One of 'a' or 'b'."],
)
def test_an_argument_is_described_in_any_style_of_docstring(docstring):
    tool = DeclaredTool(declared("add", kind={}).declaration | {"description": f"Add.\n\n{docstring}"})
    assert tool.root.members[0].suggested_values == ["a", "b"]


def test_an_example_may_be_json_or_javascript():
    assert find_example('Such as {"a": [1]}, or more') == {"a": [1]}
    assert find_example("Tasks: [{name: 'x', tags: ['y']}] (a list)") == [{"name": "x", "tags": ["y"]}]
    assert find_example("Use {name} or [optional] parts") is None


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (json.dumps({"/w/a.txt": {"result": "error", "reason": "Hash mismatch"}}), CallVerdict.FAILED),
        (json.dumps({"/w/a.txt": {"result": "error"}, "/w/b.txt": {"result": "ok"}}), CallVerdict.WORKED),
        ("# Update result\n\n## System Error\n\nThere is no such task.", CallVerdict.FAILED),
        ("# Guide\n\n## Error handling\n\nCatch it.", CallVerdict.WORKED),
        ('Falsches Format: [\n  {\n    "code": "invalid_type",\n    "path": ["name"]}]', CallVerdict.FAILED),
        ("Please select a project.", CallVerdict.FAILED),
        ("Please use this guide.\n" + "Write short rules.\n" * 40, CallVerdict.WORKED),
    ],
)
def test_a_failure_is_recognised_under_a_path_or_a_heading(text, verdict):
    reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}}
    assert judge_reply(Message(json.dumps(reply).encode(), reply)) is verdict
