"""What the proxy itself tells a client: that a call is held, that a list has changed, that a subscription has ended."""

import asyncio

import aiohttp
import pytest

from tests.policy.peer import ALL_TOOLS, DONE, modern, peer, write_policy
from tests.proxy.harness import HttpClient, call, events_of, messages_of, request
from toolvet.config.policy import ApprovalSettings
from toolvet.core.wire import Message
from toolvet.proxy.enforcement import hold, list_changes

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
ONLY_LOOK = {"effect": "allow", "tools": ["s/look"]}


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(hold, "PROGRESS_INTERVAL_S", 0.01)
    monkeypatch.setattr(list_changes, "CHECK_INTERVAL_S", 0.01)


async def test_a_held_call_reports_progress_that_the_servers_own_can_follow(tmp_path):
    async with peer(tmp_path, ALL_TOOLS | {"effect": "ask"}, approvals={"wait_s": 60}) as harness:
        await harness.greet()
        harness.client.send(call("pay", meta={"progressToken": 0}))
        first, second = [(await harness.client.receive())["params"] for _ in range(2)]
        [held] = harness.state.approvals.all()
        assert first["progressToken"] == 0 and held.id in first["message"]
        assert first["progress"] < second["progress"] < 0


async def test_over_http_progress_goes_to_the_stream_of_the_held_call(tmp_path):
    async with (
        peer(tmp_path, ALL_TOOLS | {"effect": "ask"}, approvals={"wait_s": 60}) as harness,
        aiohttp.ClientSession() as http,
    ):
        client = HttpClient(http, (await harness.proxy.listen()).url("s"))
        response = await client.post(modern("tools/call", name="pay", _meta={"progressToken": "p"}))
        harness.state.approvals.grant(harness.state.approvals.all()[0].id)
        await harness.server.say(id=(await harness.received())["id"], result=DONE)
        progress, *_, reply = await messages_of(response)
        assert (progress["method"], reply["result"]) == ("notifications/progress", DONE)


def test_the_default_hold_leaves_a_tool_most_of_a_hosts_minute():
    assert ApprovalSettings().wait_s <= 60 / 3


async def test_an_idle_legacy_client_hears_of_a_policy_edit(tmp_path):
    async with peer(tmp_path, ONLY_LOOK) as harness:
        assert (await harness.greet())["capabilities"] == {
            name: {"listChanged": True} for name in ("tools", "resources")
        }
        assert len((await harness.client.ask(request("tools/list")))["result"]["tools"]) == 1
        write_policy(tmp_path, ALL_TOOLS)
        assert await harness.client.receive() == {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        assert len((await harness.client.ask(request("tools/list")))["result"]["tools"]) == 2


async def test_a_modern_client_hears_of_a_policy_edit_on_its_subscription_and_only_as_acknowledged(tmp_path):
    async with peer(tmp_path, ONLY_LOOK) as harness:
        wanted = {"toolsListChanged": True, "promptsListChanged": True}
        harness.client.send(modern("subscriptions/listen", notifications=wanted))
        meta = {"_meta": {SUBSCRIPTION: (await harness.received())["id"]}}
        agreed = meta | {"notifications": {"toolsListChanged": True}}
        await harness.server.say(method="notifications/subscriptions/acknowledged", params=agreed)
        assert (await harness.client.receive())["params"] == agreed
        write_policy(tmp_path, ALL_TOOLS)
        told = await harness.client.receive()
        assert (told["method"], told["params"]) == ("notifications/tools/list_changed", meta)


@pytest.mark.parametrize("replies_too", [False, True])
async def test_a_stdio_servers_end_of_a_subscription_ends_the_right_http_stream(tmp_path, replies_too):
    async def subscribe():
        posting = asyncio.create_task(client.post(modern("subscriptions/listen", notifications={}) | {"id": 1}))
        server_id = (await harness.received())["id"]
        acknowledged = {"_meta": {SUBSCRIPTION: server_id}, "notifications": {}}
        await harness.server.say(method="notifications/subscriptions/acknowledged", params=acknowledged)
        return server_id, await posting

    async with peer(tmp_path, ALL_TOOLS) as harness, aiohttp.ClientSession() as http:
        client = HttpClient(http, (await harness.proxy.listen()).url("s"))
        (_, staying), (server_id, ending) = await subscribe(), await subscribe()
        await harness.server.say(method="notifications/cancelled", params={"requestId": server_id})
        if replies_too:
            await harness.server.say(id=server_id, result={"resultType": "complete"})
        _, cancelled, *replies = [Message.parse(event.data) async for event in events_of(ending)]
        assert cancelled.params == {"requestId": 1} and [reply.id for reply in replies] == [1] * replies_too
        assert not staying.content.is_eof() and harness.inbox.empty()
