"""`replies.check_shape`, and the `prepares` setting of a tool."""

import json

import pytest

from tests.policy.bank import ALLOW, bank
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project

SOURCE = """
@tool(annotations={"readOnlyHint": True})
def get():
    return json.load(open("reply.json"))

@tool(outputSchema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
def typed():
    return json.load(open("reply.json"))
"""
RULES = [{"id": "all", "effect": "allow", "tools": ["s/*"]}]


def locked_project(folder, check_shape):
    (folder / "reply.json").write_text('{"n": 1}')
    server = entry(scripted_server(folder, SOURCE), probes=[{"tool": "get"}])
    policy = {"rules": RULES, "replies": {"check_shape": check_shape}}
    project = Project(write_config(folder, servers={"s": server}, policy=policy))
    project.lock()
    return project


@pytest.mark.parametrize(("tool", "reason"), [("get", "differs from the lock"), ("typed", "outputSchema")])
def test_check_shape_withholds_only_a_reply_that_breaks_its_contract(tmp_path, tool, reason):
    with locked_project(tmp_path, True).connect(policy=True) as server:

        def reply_to(value):
            (tmp_path / "reply.json").write_text(json.dumps(value))
            return server.call(tool)

        assert reply_to({"n": 2, "more": True}).data == {"n": 2, "more": True}
        assert reply_to("Error: the index is down").text == "Error: the index is down"
        for broken in ({"n": "private-value"}, {"m": "private-value"}):
            withheld = reply_to(broken)
            assert withheld.is_error and "the call ran" in withheld.text and reason in withheld.text
            assert "private-value" not in json.dumps(withheld.result)


def test_without_check_shape_a_changed_reply_passes(tmp_path):
    with locked_project(tmp_path, False).connect(policy=True) as server:
        (tmp_path / "reply.json").write_text('{"m": 1}')
        assert server.call("get").data == server.call("typed").data == {"m": 1}


async def test_a_tool_that_only_prepares_is_handed_over_as_a_draft(tmp_path):
    wipe = {"id": "wipe", "effect": "allow", "tools": ["bank/wipe"]}
    async with bank(tmp_path, ALLOW, wipe, tools={"bank/pay": {"prepares": True}}) as harness:
        client = await harness.client("ann", "rent")
        assert await client("pay", to="bo") is await client("wipe") is None
    shown = toolvet("tasks", "show", "rent", cwd=tmp_path).out
    confirmed, _, prepared = shown.partition("Only prepared")
    assert "bank/wipe" in confirmed.partition("Confirmed")[2] and "bank/pay" not in confirmed
    assert "bank/pay" in prepared and "bank/wipe" not in prepared
