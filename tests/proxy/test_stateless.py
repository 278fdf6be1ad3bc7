"""Modern HTTP: headers that mirror the body, and many clients on one server process."""

import asyncio
import json

import pytest

from tests.proxy.harness import (
    MODERN,
    call,
    events_of,
    eventually,
    messages_of,
    notification,
    proxy_harness,
    request,
    text_of,
)
from toolvet.core.trace import Notice

# It answers the open calls only once `release` comes, each with its own argument, after progress that holds it too.
HOLDING = """
HELD = []
on("tools/call")(HELD.append)

@on("release")
def release(request):
    while HELD:
        held = HELD.pop(0)
        word, token = held["params"]["arguments"]["word"], held["params"]["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": 1, "message": word})
        send(id=held["id"], result={"content": [{"type": "text", "text": word}]})
    return {}
"""
REGIONAL = """
@tool(inputSchema={"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}})
def locate(region):
    return region
"""


def hold_request(word):
    return call("hold", id=1, meta=MODERN | {"progressToken": 1}, word=word)


@pytest.mark.parametrize("header", ["mcp_method", "mcp_name", "mcp_protocol_version"])
async def test_a_header_that_contradicts_the_body_is_refused(tmp_path, header):
    async with proxy_harness(tmp_path) as harness:
        response = await (await harness.http()).post(call("save", meta=MODERN), **{header: "other"})
        assert (response.status, (await response.json())["error"]["code"], harness.ledger()) == (400, -32020, [])


async def test_a_parameters_header_is_checked_once_the_tool_is_known(tmp_path):
    async with proxy_harness(tmp_path, REGIONAL) as harness:
        client = await harness.http()
        await client.ask(request("tools/list", {"_meta": MODERN}))
        for header, status in (("eu", 200), ("us", 400)):
            assert (
                await client.post(call("locate", meta=MODERN, region="eu"), mcp_param_region=header)
            ).status == status
        assert harness.runs("locate") == 1


async def test_headers_are_built_for_a_stdio_client_that_never_listed_the_tools(tmp_path):
    (front := tmp_path / "front").mkdir()
    async with proxy_harness(tmp_path, REGIONAL) as far:
        await (direct := await far.http()).ask(request("tools/list", {"_meta": MODERN}))
        async with proxy_harness(front, servers={"s": {"url": direct.url}}) as harness:
            assert text_of(await (await harness.lines()).ask(call("locate", meta=MODERN, region="eu"))) == "eu"
            assert (far.runs("locate"), [notice.topic for notice in harness.events(Notice)]) == (
                1,
                ["headers_supplied"],
            )


async def test_clients_with_the_same_id_and_token_each_get_their_own(tmp_path):
    async with proxy_harness(tmp_path, HOLDING) as harness:
        client, words = await harness.http(), ["one", "two", "three"]
        posts = asyncio.gather(*(client.post(hold_request(word)) for word in words))
        await eventually(lambda: len(harness.ledger()) == 3)
        await client.ask(request("release", {"_meta": MODERN}))
        for word, response in zip(words, await posts, strict=True):
            progress, reply = await messages_of(response)
            assert progress["params"] == {"progressToken": 1, "progress": 1, "message": word}
            assert (reply["id"], text_of(reply)) == (1, word)


async def test_a_late_reply_to_a_cancelled_call_goes_to_nobody_else(tmp_path):
    async with proxy_harness(tmp_path, HOLDING) as harness:
        client = await harness.http()
        first = asyncio.create_task(client.post(hold_request("private")))
        await eventually(harness.ledger)
        first.cancel()
        await eventually(lambda: b"cancelled" in harness.ledger()[-1])
        second = asyncio.create_task(client.post(hold_request("mine")))
        await eventually(lambda: len(harness.ledger()) == 3)
        await client.ask(request("release", {"_meta": MODERN}))
        assert "private" not in json.dumps(await messages_of(await second))


async def test_one_client_cannot_cancel_anothers_call(tmp_path):
    async with proxy_harness(tmp_path, HOLDING) as harness:
        client = await harness.http()
        waiting = asyncio.create_task(client.ask(hold_request("mine")))
        await eventually(harness.ledger)
        await client.post(notification("notifications/cancelled", requestId=1), mcp_protocol_version="2026-07-28")
        await client.ask(request("release", {"_meta": MODERN}))
        assert text_of(await waiting) == "mine"
        assert not any(b"cancelled" in line for line in harness.ledger())


async def test_each_subscription_gets_its_events_under_its_own_id(tmp_path):
    source = """
@on("subscriptions/listen")
def listen(request):
    meta = {"io.modelcontextprotocol/subscriptionId": request["id"]}
    send(method="notifications/subscriptions/acknowledged", params={"_meta": meta, "who": request["params"]["who"]})
"""
    async with proxy_harness(tmp_path, source) as harness:
        client, streams = await harness.http(), []
        for who in ("first", "second"):
            streams.append(await client.post(request("subscriptions/listen", {"_meta": MODERN, "who": who}, id=1)))
            params = json.loads((await anext(events_of(streams[-1]))).data)["params"]
            assert params == {"_meta": {"io.modelcontextprotocol/subscriptionId": 1}, "who": who}
