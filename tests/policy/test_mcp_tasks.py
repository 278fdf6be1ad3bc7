"""Calls that a server runs as MCP tasks, in both eras, under a policy."""

import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, JWT, may_ask, modern, peer
from tests.proxy.harness import eventually, request

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
QUESTION = {"sure": {"method": "elicitation/create", "params": {"message": "Sure?"}}}
LEGACY_PAY = {"name": "pay", "arguments": {}, "task": {"ttl": 60_000}}


def state(status, **members):
    return {"taskId": "t1", "status": status, **members}


def poll(task_id="t1"):
    return modern("tasks/get", taskId=task_id)


async def start(harness, task_id="t1"):
    return await harness.exchange(modern("tools/call", name="pay"), state("working", resultType="task", taskId=task_id))


async def notified(harness, new_state):
    """Subscribe to a task, have the server announce its new state, and return what the client is told."""
    harness.client.send(modern("subscriptions/listen", notifications={"taskIds": ["t1", "foreign"]}))
    listening = await harness.received()
    assert listening["params"]["notifications"] == {"taskIds": ["t1"]}
    await harness.server.say(
        method="notifications/tasks", params=new_state | {"_meta": {SUBSCRIPTION: listening["id"]}}
    )
    told = (await harness.client.receive())["params"]
    assert told.pop("_meta") == {SUBSCRIPTION: listening["id"]}
    return told


async def test_a_legacy_task_is_charged_once_and_only_its_owner_sees_it(tmp_path):
    async with peer(tmp_path, ALL_TOOLS, budgets={"calls": 1}) as harness:
        await harness.greet()
        await harness.exchange(request("tools/call", LEGACY_PAY), {"task": state("working")})
        listed = await harness.exchange(request("tasks/list"), {"tasks": [state("working"), {"taskId": "foreign"}]})
        assert listed["result"]["tasks"] == [state("working")] and harness.writes() == ["sending"]
        assert ground(await harness.client.ask(request("tasks/result", {"taskId": "foreign"}))) == "task"
        for _ in range(2):
            assert (await harness.exchange(request("tasks/result", {"taskId": "t1"}), DONE))["result"] == DONE
        assert harness.writes() == ["confirmed"]


async def test_a_refused_request_for_a_task_gets_an_error_with_the_reason(tmp_path):
    async with peer(tmp_path, ALL_TOOLS | {"effect": "deny", "reason": "not today"}) as harness:
        await harness.greet()
        reply = await harness.client.ask(request("tools/call", LEGACY_PAY))
        assert "result" not in reply and "not today" in reply["error"]["message"]
        assert (await harness.client.ask(modern("tools/call", **LEGACY_PAY)))["result"]["isError"]


@pytest.mark.parametrize(
    ("ending", "journalled"),
    [(state("completed", result=DONE), "confirmed"), (state("failed"), "failed"), (state("cancelled"), "unknown")],
)
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("subscribes", [False, True])
async def test_the_end_of_a_task_reaches_the_client_and_the_journal(tmp_path, ending, journalled, restarts, subscribes):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        await start(harness)
        if restarts:
            await harness.restart()
        told = await notified(harness, ending) if subscribes else (await harness.exchange(poll(), ending))["result"]
        assert (told, harness.writes()) == (ending, [journalled])


async def test_a_task_that_outlived_its_proxy_stops_writes_until_its_result_is_known(tmp_path):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        await start(harness)
        await harness.restart()
        another = modern("tools/call", name="pay", arguments={"to": "bo"})
        await harness.exchange(poll(), state("working"))
        assert ground(await harness.client.ask(another)) == "safe_mode"
        await harness.exchange(poll(), state("completed", result=DONE))
        assert ground(await harness.exchange(another, DONE)) is None


async def test_after_a_restart_a_task_is_still_closed_to_other_callers(tmp_path):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        await start(harness)
        await harness.restart("eve")
        assert ground(await harness.client.ask(poll())) == "task"
        harness.client.send(modern("ping"))
        ping = await harness.received()
        await harness.server.say(method="notifications/tasks", params=state("completed", result=DONE))
        await harness.server.say(id=ping["id"], result={})
        assert (await harness.client.receive())["id"] == ping["id"]


async def test_a_result_gets_the_same_checks_however_it_arrives(tmp_path):
    long, leak = ({"content": [{"type": "text", "text": text}]} for text in ("tea " * 500, JWT))
    async with peer(tmp_path, ALL_TOOLS, replies={"max_bytes": 1000, "mask_secrets": True}) as harness:
        await start(harness)
        assert ground((await harness.exchange(poll(), state("completed", result=long)))["result"]) == "reply"
        assert JWT not in str(await harness.exchange(poll(), state("completed", result=leak, statusMessage=JWT)))
        assert ground(await notified(harness, state("completed", result=long))) == "reply"


async def test_a_task_id_that_is_a_signed_token_stays_usable_and_is_not_stored(tmp_path):
    async with peer(tmp_path, ALL_TOOLS, replies={"mask_secrets": True}) as harness:
        assert (await start(harness, JWT))["result"]["taskId"] == JWT
        assert ground(await harness.exchange(poll(JWT), state("working", taskId=JWT))) is None
        assert JWT not in "".join(harness.state.storage.database.iterdump())


async def test_a_denied_question_ends_the_task_for_a_subscribed_client(tmp_path):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        await start(harness)
        told = await notified(harness, state("input_required", inputRequests=QUESTION))
        assert told["status"] == "failed" and ground(told) == "default" and "Sure?" not in str(told)


async def test_a_question_is_approved_once_however_often_it_is_polled(tmp_path):
    asking = state("input_required", inputRequests=QUESTION)
    async with peer(tmp_path, ALL_TOOLS, may_ask("ask", "elicitation"), approvals={"wait_s": 60}) as harness:
        await start(harness)
        harness.client.send(modern("ping"))
        ping = await harness.received()
        await harness.server.say(method="notifications/tasks", params=asking)
        await harness.server.say(id=ping["id"], result={})
        assert (await harness.client.receive())["id"] == ping["id"]  # The held question delays nothing else.
        [held] = await eventually(harness.state.approvals.all)
        harness.state.approvals.grant(held.id)
        assert (await harness.client.receive())["params"] == asking
        assert (await harness.exchange(poll(), asking))["result"] == asking
        assert len(harness.state.approvals.all()) == 1


async def test_a_suspension_stops_answers_and_results_but_not_a_cancellation(tmp_path):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        await start(harness)
        harness.state.suspensions.suspend("server", "s", "incident")
        assert ground(await harness.client.ask(modern("tasks/update", taskId="t1", inputResponses={}))) == "suspended"
        assert ground(await harness.exchange(modern("tasks/cancel", taskId="t1"), {})) is None
        told = await notified(harness, state("completed", result=DONE))
        assert ground(told) == "suspended" and "result" not in told


@pytest.mark.parametrize("method", ["tasks/result", "resources/subscribe"])
async def test_a_method_that_the_modern_era_removed_is_not_found_and_not_passed_on(tmp_path, method):
    async with peer(tmp_path, {"effect": "allow", "servers": ["s"]}) as harness:
        assert (await harness.client.ask(modern(method, uri="note://a", taskId="t1")))["error"]["code"] == -32601
        assert harness.inbox.empty()
