"""A grant for the rest of a task covers one tool, for the reason that was shown, until it is taken back."""

import asyncio

import pytest
from click.testing import CliRunner

from tests.policy.bank import ground
from tests.policy.peer import DONE, modern, peer, write_policy
from tests.proxy.harness import eventually
from toolvet.cli.commands.approvals import command
from toolvet.core.errors import UsageError
from toolvet.core.trace.policy_events import ApprovalChanged
from toolvet.proxy.policy import reset_task

ASK = {"id": "writes", "effect": "ask", "tools": ["s/*"]}


def call(name="pay", **arguments):
    return modern("tools/call", name=name, arguments=arguments)


async def held(harness, message):
    assert ground(await harness.client.ask(message)) == "approval"
    return harness.state.approvals.all()[-1]


async def grant_for_task(harness, message):
    return harness.state.approvals.grant((await held(harness, message)).id, "ann", for_task=True)


async def test_the_tool_passes_with_any_arguments_until_the_grant_is_taken_back(tmp_path):
    def approvals(*words):
        return (
            CliRunner().invoke(command, [*words, "-c", str(tmp_path / "toolvet.yaml")], catch_exceptions=False).output
        )

    async with peer(tmp_path, ASK) as harness:
        request = await held(harness, call(to="bo"))
        approvals("grant", request.id, "--task")
        for to in ("bo", "bo", "cy"):
            assert (await harness.exchange(call(to=to), DONE))["result"] == DONE
            await harness.restart()
        assert "granted for the task" in approvals("list")
        assert (await held(harness, call("look"))).tool == "look"
        approvals("refuse", request.id)
        assert (await held(harness, call(to="cy"))).state == "pending"
        uses = [each for each in harness.trace.events if isinstance(each, ApprovalChanged) and each.for_task]
        assert [(each.approval, each.state) for each in uses] == [(request.id, "granted")] * 3


@pytest.mark.parametrize("end", ["closed", "reset", "another identity", "policy", "declaration", "time"])
async def test_the_grant_ends(tmp_path, end):
    async with peer(tmp_path, ASK) as harness:
        grant = await grant_for_task(harness, call())
        if end == "closed":
            harness.state.tasks.close(grant.task)
        elif end == "reset":
            reset_task(harness.state, grant.task)
        elif end == "policy":
            write_policy(tmp_path, ASK, budgets={"calls": 99})
        elif end == "time":
            assert grant.expires - grant.requested == pytest.approx(86_400, abs=60)
            harness.state.approvals.expire(grant.id)
        elif end == "declaration":
            harness.tools = [each | {"description": "New."} for each in harness.tools]
        if end in ("declaration", "another identity"):
            await harness.restart("bo" if end == "another identity" else None)
        assert (await held(harness, call())).state == "pending"
        in_force = [each.id for each in harness.state.approvals.open() if each.state == "granted"]
        assert (grant.id in in_force) == (end not in ("closed", "reset", "time"))


async def test_a_rule_that_did_not_ask_then_still_asks_and_budgets_still_count(tmp_path):
    large = ASK | {"id": "large", "when": "args.amount > 100"}
    async with peer(tmp_path, ASK, large, budgets={"writes": 2}) as harness:
        await grant_for_task(harness, call(amount=1))
        await harness.exchange(call(amount=2), DONE)
        await held(harness, call(amount=500))
        await harness.exchange(call(amount=3), DONE)
        assert ground(await harness.client.ask(call(amount=4))) == "budget"


async def test_a_flow_rules_objection_is_never_granted_for_the_task(tmp_path):
    flow = {"untrusted": ["s/look"], "sinks": [{"tools": ["s/pay"], "effect": "ask"}]}
    async with peer(
        tmp_path, ASK | {"tools": ["s/pay"]}, {"effect": "allow", "tools": ["s/look"]}, flow=flow
    ) as harness:
        await grant_for_task(harness, call())
        await harness.exchange(call("look"), DONE)
        with pytest.raises(UsageError, match="can be granted only once"):
            await grant_for_task(harness, call())


@pytest.mark.parametrize("forbidden_by", ["project", "base"])
async def test_a_policy_can_forbid_such_grants(tmp_path, monkeypatch, forbidden_by):
    if forbidden_by == "base":
        (tmp_path / "base.yaml").write_text("policy: {rules: [{effect: ask, tools: ['*/pay']}]}")
        monkeypatch.setenv("TOOLVET_BASE_POLICY", str(tmp_path / "base.yaml"))
    async with peer(tmp_path, ASK, approvals={"wait_s": 0, "task_grant_s": 60 * (forbidden_by == "base")}) as harness:
        with pytest.raises(UsageError, match="can be granted only once"):
            await grant_for_task(harness, call())


async def test_one_grant_releases_the_other_waiting_calls_of_the_tool(tmp_path):
    async with peer(tmp_path, ASK, approvals={"wait_s": 60}) as harness:
        harness.client.send(call(to="bo"), call(to="cy"))
        await eventually(lambda: len(harness.state.approvals.all()) == 2)
        grant = harness.state.approvals.grant(harness.state.approvals.all()[0].id, for_task=True)
        arrived = await asyncio.gather(harness.received(), harness.received())
        assert {each["params"]["arguments"]["to"] for each in arrived} == {"bo", "cy"}
        assert harness.state.approvals.open() == [grant]
