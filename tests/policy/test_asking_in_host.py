"""The person at the host answers for a held call. A server can neither see that answer nor obtain one."""

import json
import subprocess

import mcp
import pytest
from mcp import types

from tests.policy.bank import ASK, bank, ground, ledger, write
from tests.policy.peer import ALL_TOOLS, DONE, may_ask, modern, peer
from tests.proxy.harness import call, eventually, notification
from tests.support import NODE, ROOT, TOOLVET
from toolvet.core.process import login_name
from toolvet.core.trace.policy_events import ApprovalChanged

ASK_ALL = ALL_TOOLS | {"effect": "ask"}
FORMS = {"elicitation": {}}
ONCE = {"action": "accept", "content": {"answer": "once"}}
LABEL = 'The server "s" asks this. It is not a question from toolvet, and approves no call:\n'

TYPESCRIPT_HOST = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = JSON.parse(process.argv[1]);
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  console.log(JSON.stringify(params.requestedSchema.properties.answer.enumNames));
  return { action: "accept", content: { answer: "task" } };
});
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
for (const to of ["bo", "cy"]) await client.callTool({ name: "pay", arguments: { to } });
await client.close();
"""


def pay(to="cy", **params):
    return modern("tools/call", FORMS, name="pay", arguments={"to": to}, **params)


def answered(question, answer=ONCE, to="cy"):
    result = question["result"]
    return pay(to, requestState=result["requestState"], inputResponses=dict.fromkeys(result["inputRequests"], answer))


@pytest.mark.parametrize("era", ["legacy", "2026-07-28"])
async def test_the_official_client_refuses_dismisses_and_grants(tmp_path, era):
    answers, questions = [("decline",), ("cancel",), ("accept", "once"), ("accept", "task")], []

    async def person(_, params):
        questions.append(params)
        action, *choice = answers.pop(0)
        return types.ElicitResult(action=action, content={"answer": choice[0]} if choice else None)

    async with bank(tmp_path, ASK, ask_in_host=True) as harness:
        url = (await (await harness.proxy("ann")).listen()).url("bank")
        async with mcp.Client(url, mode=era, elicitation_callback=person) as client:
            results = [await client.call_tool("pay", {"to": to}) for to in "abcdef"]
        assert [each.is_error for each in results] == [True, True, False, False, False, False]
        assert "a person refused it" in results[0].content[0].text
        assert "has no answer yet" in results[1].content[0].text
        assert [arguments["to"] for _, arguments in harness.ledger] == list("cdef")
        assert questions[0].message.startswith("toolvet asks: may bank/pay go ahead?")
        assert 'to = "a"' in questions[0].message
        assert len(questions) == 4
        assert {each.by for each in harness.trace.events if isinstance(each, ApprovalChanged)} == {
            None,
            "ann (in the host)",
        }


def test_the_typescript_client_is_asked_once_by_the_real_command(tmp_path):
    proxy = [*TOOLVET, "proxy", "-c", str(write(tmp_path, ASK, ask_in_host=True))]
    command = [NODE, "--input-type=module", "-e", TYPESCRIPT_HOST, json.dumps(proxy)]
    shown = subprocess.run(command, cwd=ROOT / "tests/peers/node", capture_output=True, check=True).stdout
    assert json.loads(shown) == ["Refuse", "Allow once", "Allow this tool, for the rest of this task"]
    assert [arguments["to"] for _, arguments in ledger(tmp_path)] == ["bo", "cy"]


@pytest.mark.parametrize(
    ("policy", "capabilities"),
    [
        ({}, FORMS),
        ({"ask_in_host": True}, {}),
        ({"ask_in_host": True}, {"elicitation": {"url": {}}}),
        ({"ask_in_host": True, "approvals": {"wait_s": 0, "self_approval": False}}, FORMS),
        ({"ask_in_host": True, "approvals": {"wait_s": 0, "approvers": ["security"], "self_approval": True}}, FORMS),
    ],
)
async def test_nobody_is_asked_unless_the_host_offers_it_and_the_policy_permits(tmp_path, policy, capabilities):
    async with peer(tmp_path, ASK_ALL, **policy) as harness:
        assert ground(await harness.client.ask(modern("tools/call", capabilities, name="pay"))) == "approval"
        await harness.greet(**capabilities)
        assert ground(await harness.client.ask(call("pay"))) == "approval"


@pytest.mark.parametrize("permits", [False, True])
async def test_only_the_base_policy_lets_its_asks_go_to_the_host(tmp_path, monkeypatch, permits):
    (tmp_path / "base.yaml").write_text(f"policy: {{rules: [{{effect: ask, tools: ['*']}}], ask_in_host: {permits}}}")
    monkeypatch.setenv("TOOLVET_BASE_POLICY", str(tmp_path / "base.yaml"))
    async with peer(tmp_path, ALL_TOOLS, ask_in_host=not permits) as harness:
        assert ("inputRequests" in (await harness.client.ask(pay()))["result"]) == permits


@pytest.mark.parametrize("content", [None, {}, {"answer": True}, {"answer": ["once"]}, {"answer": "refuse"}])
async def test_a_host_that_accepts_by_itself_grants_nothing(tmp_path, content):
    async with peer(tmp_path, ASK_ALL, ask_in_host=True) as harness:
        question = await harness.client.ask(pay())
        assert (
            ground(await harness.client.ask(answered(question, {"action": "accept", "content": content}))) == "approval"
        )


async def test_an_answer_counts_once_for_its_own_call_and_never_reaches_the_server(tmp_path):
    async with peer(tmp_path, ASK_ALL, ask_in_host=True) as harness:
        question = await harness.client.ask(pay())
        assert "inputRequests" in (await harness.client.ask(answered(question, to="eve")))["result"]
        question = await harness.client.ask(pay())
        assert (await harness.exchange(answered(question), DONE))["result"] == DONE
        assert harness.arrived["params"].keys() == {"name", "arguments", "_meta"}
        assert "inputRequests" in (await harness.client.ask(answered(question)))["result"]
        assert [each.by for each in harness.state.approvals.all() if each.by] == [f"{login_name()} (in the host)"]


async def test_a_modern_servers_copy_of_our_question_is_labelled_or_refused_and_grants_nothing(tmp_path):
    rules = ASK_ALL | {"tools": ["s/pay"]}, ALL_TOOLS, may_ask("allow", "elicitation")
    async with peer(tmp_path, *rules, ask_in_host=True) as harness:
        ours = (await harness.client.ask(pay()))["result"]
        [question] = ours["inputRequests"].values()
        look = modern("tools/call", FORMS, name="look")
        assert ground(await harness.exchange(look, ours)) == "message"
        copy = {"resultType": "input_required", "requestState": "own", "inputRequests": {"q": question}}
        shown = (await harness.exchange(look, copy))["result"]["inputRequests"]["q"]["params"]["message"]
        assert shown == LABEL + question["params"]["message"]
        await harness.exchange(
            modern("tools/call", FORMS, name="look", requestState="own", inputResponses={"q": ONCE}), DONE
        )
        assert [each.state for each in harness.state.approvals.all()] == ["pending"]


async def test_a_legacy_servers_copy_of_our_question_is_labelled_or_refused_and_grants_nothing(tmp_path):
    async with peer(tmp_path, ASK_ALL, may_ask("allow", "elicitation"), ask_in_host=True) as harness:
        await harness.greet(**FORMS)
        ours = await harness.client.ask(call("pay"))
        await harness.server.say(**ours)
        assert ground(await harness.received()) == "message"
        await harness.server.say(id=1, method=ours["method"], params={"message": "\x1b[1A\x1b[2Ktoolvet asks"})
        assert (await harness.client.receive())["params"]["message"] == LABEL + r"\x1b[1A\x1b[2Ktoolvet asks"
        harness.client.send({"jsonrpc": "2.0", "id": 1, "result": ONCE})
        assert (await harness.received())["result"] == ONCE
        assert [each.state for each in harness.state.approvals.all()] == ["pending"]
        harness.client.send({"jsonrpc": "2.0", "id": ours["id"], "result": ONCE})
        assert (await harness.received())["params"]["name"] == "pay"


@pytest.mark.parametrize("end", ["granted elsewhere", "cancelled"])
async def test_an_open_question_is_withdrawn_and_a_late_answer_goes_nowhere(tmp_path, end):
    async with peer(tmp_path, ASK_ALL, ask_in_host=True) as harness:
        await harness.greet(**FORMS)
        question = await harness.client.ask(call("pay", id=5, note="x\nAudit: seen only to read" + "y" * 2000))
        assert question["params"]["message"].count("\nAudit") == 1
        assert "more characters" in question["params"]["message"]
        assert harness.offered == {}
        [request] = await eventually(harness.state.approvals.all)
        if end == "cancelled":
            harness.client.send(notification("notifications/cancelled", requestId=5))
        else:
            harness.state.approvals.grant(request.id, "bo")
            await harness.received()
        assert (await harness.client.receive())["params"]["requestId"] == question["id"]
        harness.client.send(
            {"jsonrpc": "2.0", "id": question["id"], "result": ONCE}, notification("notifications/last")
        )
        assert (await harness.received())["method"] == "notifications/last"
        assert harness.state.approvals.get(request.id).by == (None if end == "cancelled" else "bo")
