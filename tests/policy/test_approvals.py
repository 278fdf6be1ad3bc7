import asyncio

import pytest

from tests.policy.bank import ALLOW, ASK, READ, bank, ground
from tests.proxy.harness import call, eventually
from tests.support import toolvet
from toolvet.core.errors import UsageError
from toolvet.proxy.policy import build_hand_over, resume_task


async def test_a_grant_works_once_for_exactly_its_call_its_caller_and_its_task(tmp_path):
    async with bank(tmp_path, ASK) as harness:
        ann, bo, other_task = (
            await harness.client("ann"),
            await harness.client("bo"),
            await harness.client("ann", "other"),
        )
        assert await ann("pay", to="cy", amount=5) == "approval"
        [granted] = harness.grant_all()
        harness.state.approvals.grant(granted.id)  # A double click.
        assert await ann("pay", to="cy", amount=6) == "approval"
        assert await bo("pay", to="cy", amount=5) == await other_task("pay", to="cy", amount=5) == "approval"
        claimed = call("pay", meta={"dev.toolvet/decision": {"approval": granted.id}}, to="cy", note="I am approved")
        assert ground(await ann.ask(claimed)) == "approval"
        assert not harness.ledger
        assert [await ann("pay", amount=5, to="cy") for _ in range(2)] == [None, "approval"]
        with pytest.raises(UsageError, match="used"):
            harness.state.approvals.grant(granted.id)
        assert len(harness.ledger) == 1


async def test_of_two_racing_calls_one_runs(tmp_path):
    async with bank(tmp_path, ASK, approvals={"wait_s": 60}) as harness:
        calls = [asyncio.create_task((await harness.client())("pay", to="cy")) for _ in range(2)]
        await eventually(lambda: sum(getattr(event, "effect", "") == "ask" for event in harness.trace.events) == 2)
        [request] = harness.state.approvals.all()
        harness.state.approvals.grant(request.id)
        assert set(await asyncio.gather(*calls)) == {None, "approval"}
        assert len(harness.ledger) == 1


@pytest.mark.parametrize("spoil", ["refuse", "expire"])
async def test_a_grant_that_was_taken_back_or_has_expired_lets_nothing_pass(tmp_path, spoil):
    async with bank(tmp_path, ASK) as harness:
        client = await harness.client()
        await client("pay", to="cy")
        getattr(harness.state.approvals, spoil)(harness.grant_all()[0].id)
        assert (await client("pay", to="cy"), harness.ledger) == ("approval", [])


async def test_a_grant_is_void_once_the_probed_state_has_changed(tmp_path):
    async with bank(tmp_path, ASK, tools={"bank/pay": {"state_probe": {"tool": "balance"}}}) as harness:
        client = await harness.client()
        await client("pay", to="cy")
        harness.grant_all()
        (tmp_path / "balance").write_text("3")
        assert await client("pay", to="cy") == "approval"
        harness.grant_all()
        assert await client("pay", to="cy") is None


async def test_budgets_hold_across_proxies_and_under_concurrency(tmp_path):
    sums = [{"id": "money", "tools": ["bank/pay"], "of": "args.amount", "max": 1}]
    async with bank(tmp_path, READ, ALLOW, budgets={"sums": sums}) as harness:
        clients = [await harness.client() for _ in range(3)]
        assert await clients[0]("pay", to="cy", amount=-5) == "error"

        async def spend(client, name):
            return [await client("pay", to=f"{name}{n}", amount=0.1) for n in range(6)]

        await asyncio.gather(*map(spend, clients, "abc"))
        assert len(harness.ledger) == 10
        assert (await clients[0]("pay", to="cy", amount=0), await clients[0]("balance")) == ("safe_mode", None)


@pytest.mark.parametrize(("budget", "passing"), [({"calls": 3}, 3), ({"repeats": 2}, 2), ({"result_tokens": 1}, 1)])
async def test_each_budget_stops_a_loop(tmp_path, budget, passing):
    async with bank(tmp_path, READ, budgets=budget) as harness:
        client = await harness.client()
        assert [await client("balance") for _ in range(4)] == [None] * passing + ["budget"] * (4 - passing)


@pytest.mark.parametrize("idempotent", [False, True])
async def test_after_an_unknown_write_a_person_takes_over(tmp_path, idempotent):
    facts = {"idempotent": idempotent, "compensation": {"tool": "refund", "arguments": {"id": "result.id"}}}
    async with bank(tmp_path, READ, ALLOW, tools={"bank/pay": facts}) as harness:
        assert await (await harness.client())("pay", to="first") is None
    crash = [{"kind": "crash", "tools": ["bank/pay"], "times": 1}]
    async with bank(tmp_path, READ, ALLOW, faults=crash, tools={"bank/pay": facts}) as harness:
        client = await harness.client()
        await client("pay", to="cy")
        assert (await client("pay", to="di"), await client("balance")) == ("safe_mode", None)
        task = build_hand_over(harness.state, harness.state.tasks.all()[0].id)
        assert [
            [write.arguments["to"] for write in writes] for writes in (task.confirmed, task.unknown, task.not_sent)
        ] == [["first"], ["cy"], ["di"]]
        assert await client("pay", to="cy") == (None if idempotent else "safe_mode")
        resume_task(harness.state, task.task)
        assert await client("pay", to="di") is None
    undo = ["tasks", "compensate", task.confirmed[0].id, "--yes"]
    assert [toolvet(*undo, cwd=tmp_path).code for _ in range(2)] == [0, 2]
    assert harness.ledger[-1] == ["refund", {"id": 7}] and (tmp_path / ".toolvet/traces/compensations.jsonl").exists()
    assert "compensated" in toolvet("tasks", "show", task.task, cwd=tmp_path).out


@pytest.mark.parametrize("scope", [[], ["bank"], ["--task", "mine"]])
async def test_a_suspension_acts_on_the_very_next_call(tmp_path, scope):
    async with bank(tmp_path, READ) as harness:
        client = await harness.client("ann", "mine")
        for command, expected in ((None, None), ("suspend", "suspended"), ("resume", None)):
            assert command is None or toolvet(command, *scope, cwd=tmp_path).code == 0
            assert await client("balance") == expected
