"""An audit and a check run probes in the same way."""

import json

import pytest

from tests.support import entry, scripted_server, toolvet, write_config
from toolvet.config.probe import Probe
from toolvet.core.wire import Cause, Message, Replied, Unknown
from toolvet.servers.calls import CallRecord
from toolvet.servers.probes import run_probes

SOURCE = """
import time

@tool()
def find():
    return {"filter": {"open": True, "owner": None}}

@tool()
def parse(text):
    return json.loads(text.removeprefix("where "))

@tool()
def slow():
    time.sleep(3)
    return "done"
"""
PROBES = [
    {"tool": "find", "save": {"filter": "data.filter"}},
    {"tool": "parse", "arguments": {"text": "where ${filter}"}},
    {"tool": "slow", "timeout_s": 0.2},
]


async def run(probes, data):
    async def call_tool(tool, arguments, timeout_s):
        reply = Replied(Message.of({"id": 1, "result": {"structuredContent": data}}))
        return CallRecord(tool, arguments, Unknown(Cause.TIMEOUT, "late") if tool == "hangs" else reply, 0)

    return [each async for each in run_probes(probes, {"workspace": "/w"}, call_tool, lambda: True)]


async def test_a_saved_value_keeps_its_type_alone_and_is_json_inside_text():
    use = Probe("use", {"alone": "${v}", "inside": ["${workspace} ${v}"]})
    _, used = await run([Probe("get", save={"v": "data.v"}), use], {"v": [True, None, "a"]})
    assert used.call.arguments == {"alone": [True, None, "a"], "inside": ['/w [true,null,"a"]']}


@pytest.mark.parametrize("second", [Probe("get", save={"v": "data.absent"}), Probe("hangs", save={"v": "data.v"})])
async def test_a_value_that_could_not_be_saved_again_is_not_used_stale(second):
    *_, last = await run([Probe("get", save={"v": "data.v"}), second, Probe("delete", {"id": "${v}"})], {"v": 1})
    assert (last.call, last.skip_reason) == (None, "an earlier probe did not save v")


def test_an_audit_and_a_check_honour_the_timeout_and_pass_json_on(tmp_path):
    write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, SOURCE), probes=PROBES)})
    checked = toolvet("check", "--no-lock", "--json", cwd=tmp_path)
    assert [result["tool"] for result in checked.results("health.probes", state="finding")] == ["slow"]

    toolvet("audit", "--calls", 3, cwd=tmp_path)
    [trace] = (tmp_path / ".toolvet").rglob("*.jsonl")
    events = map(json.loads, trace.read_text().splitlines())
    verdicts = [(event["tool"], event["verdict"]) for event in events if event.get("phase") == "call"]
    assert verdicts[:3] == [("find", "worked"), ("parse", "worked"), ("slow", "unanswered")]
