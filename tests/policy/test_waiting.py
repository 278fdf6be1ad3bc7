"""Calls that wait: for an identical write, for a state probe, or for a person."""

import asyncio

import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, peer, write_policy
from tests.proxy.harness import call, eventually, notification, text_of

ASK = ALL_TOOLS | {"effect": "ask"}
PATIENT = {"approvals": {"wait_s": 60}}


@pytest.mark.parametrize("is_answered", [True, False])
async def test_a_write_waits_for_an_identical_one_and_follows_only_a_known_outcome(tmp_path, is_answered):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        harness.client.send(call("pay", id=1, to="cy"))
        await harness.received()
        harness.client.send(call("pay", id=2, to="cy"))
        assert ground(await harness.exchange(call("pay", to="bo"), DONE)) is None and harness.arrived["id"] != 2
        if is_answered:
            await harness.server.say(id=1, result=DONE)
            assert (await harness.received())["id"] == 2
        else:
            harness.client.send(notification("notifications/cancelled", requestId=1))
            assert ground(await harness.client.receive()) == "safe_mode"


@pytest.mark.parametrize(
    ("probe", "problem"),
    [
        ({"tool": "gone"}, "lists no such tool"),
        ({"tool": "pay"}, "not known to be read-only"),
        ({"tool": "look", "arguments": {"id": "args.id"}}, 'there is no "id"'),
    ],
)
async def test_a_state_probe_that_cannot_be_sent_refuses_the_call_and_asks_nobody(tmp_path, probe, problem):
    async with peer(tmp_path, ASK, tools={"s/pay": {"state_probe": probe}}) as harness:
        assert problem in text_of(await harness.client.ask(call("pay")))
        assert harness.inbox.empty() and not harness.state.approvals.all()


async def test_a_state_that_changes_during_the_hold_voids_the_grant(tmp_path):
    async def answer_probe(text):
        probe = await harness.received()
        await harness.server.say(id=probe["id"], result={"content": [{"type": "text", "text": text}]})

    async with peer(tmp_path, ASK, tools={"s/pay": {"state_probe": {"tool": "look"}}}, **PATIENT) as harness:
        harness.client.send(call("pay"))
        await answer_probe("100")
        [held] = await eventually(harness.state.approvals.all)
        harness.state.approvals.grant(held.id)
        await answer_probe("3")
        assert "grant is void" in text_of(await harness.client.receive())
        assert harness.inbox.empty() and harness.state.approvals.get(held.id).state == "expired"


@pytest.mark.parametrize("event", ["suspended", "rule"])
async def test_what_happens_during_a_hold_outranks_the_grant(tmp_path, event):
    async with peer(tmp_path, ASK, **PATIENT) as harness:
        harness.client.send(call("pay"))
        [held] = await eventually(harness.state.approvals.all)
        if event == "suspended":
            harness.state.suspensions.suspend("everything")
        else:
            write_policy(tmp_path, ALL_TOOLS | {"effect": "deny"})
            await asyncio.sleep(0.02)  # An unchanged file is not looked at again for a moment.
        harness.state.approvals.grant(held.id)
        assert ground(await harness.client.receive()) == event and harness.inbox.empty()


async def test_nobody_is_asked_about_a_call_that_its_budget_would_refuse(tmp_path):
    async with peer(tmp_path, ASK, budgets={"writes": 0}) as harness:
        assert ground(await harness.client.ask(call("pay"))) == "budget" and not harness.state.approvals.all()
