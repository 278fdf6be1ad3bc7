"""Cancelling and disconnecting, judged by what an SDK's server saw."""

import asyncio
import json
from contextlib import contextmanager

import pytest

from tests.proxy.harness import MODERN, call, events_of, eventually, notification, proxy_harness, request, text_of
from tests.support import entry, is_alive
from tests.support.peers import COMMANDS, listening
from toolvet.core.trace import Unanswered, join_exchanges
from toolvet.core.wire import Cause


@contextmanager
def upstream(sdk, transport):
    if transport == "stdio":
        yield {"s": entry(COMMANDS[sdk])}
    else:
        with listening(sdk, transport) as url:
            yield {"s": {"url": url, "transport": transport}}


async def wait_for_marker(marker, word):
    await eventually(lambda: marker.exists() and marker.read_text() == word)


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
async def test_a_cancellation_reaches_the_server_and_leaves_the_outcome_unknown(tmp_path, transport):
    with upstream("typescript", transport) as servers:
        async with proxy_harness(tmp_path, servers=servers) as harness:
            client = await (await harness.lines()).greet()
            client.send(call("wait", id=1, seconds=600, marker=str(marker := tmp_path / "marker")))
            await wait_for_marker(marker, "started")
            client.send(notification("notifications/cancelled", requestId=1))
            await wait_for_marker(marker, "cancelled")
            assert (await client.ask(request("ping", id=2)))["id"] == 2
            [waited] = (each for each in join_exchanges(harness.trace.events) if each.tool)
            assert (waited.unanswered.outcome, waited.unanswered.cause) == ("unknown", Cause.CANCELLED)


async def test_the_clients_own_cancellation_is_passed_on_once(tmp_path):
    cancellation = b'{"jsonrpc":"2.0", "method":"notifications/cancelled","params":{"requestId":1,"reason":"bored"}}'
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.lines()).greet()
        client.send(request("hang", id=1), cancellation)
        await client.ask(request("ping"))
        await client.ask(request("ping"))
        assert [line for line in harness.ledger() if b"cancelled" in line] == [cancellation]


async def test_over_legacy_http_a_cancellation_ends_the_calls_stream(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.http()).greet()
        log = json.dumps(notification("notifications/message", data="working"))
        events = events_of(await client.post(request("say", {"raw": log + "\n"}, id=1)))
        await anext(events)
        assert (await client.post(notification("notifications/cancelled", requestId=1))).status == 202
        assert [event async for event in events] == []
        await eventually(lambda: b"cancelled" in harness.ledger()[-1])


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_in_the_modern_era_to_disconnect_is_to_cancel(tmp_path, transport):
    with upstream("mcp2", transport) as servers:
        async with proxy_harness(tmp_path, servers=servers) as harness:
            client, marker = await harness.http(), tmp_path / "marker"
            waiting = asyncio.create_task(client.post(call("wait", meta=MODERN, seconds=600, marker=str(marker))))
            await wait_for_marker(marker, "started")
            waiting.cancel()
            await wait_for_marker(marker, "cancelled")
            assert {(event.outcome, event.cause) for event in harness.events(Unanswered)} == {
                ("unknown", Cause.CANCELLED)
            }


async def test_in_the_legacy_era_a_call_outlives_its_connection_and_its_reply_can_be_fetched(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.http()).greet()
        log, reply = notification("notifications/message", data="working"), {"jsonrpc": "2.0", "id": 1, "result": {}}
        response = await client.post(request("say", {"raw": json.dumps(log) + "\n"}, id=1))
        last = await anext(events_of(response))
        response.close()
        await client.ask(request("ping"))
        await client.post(notification("say", raw=json.dumps(reply) + "\n"))
        resumed = await client.get(last_event_id=last.id)
        assert [json.loads(event.data) async for event in events_of(resumed)] == [reply]
        assert not any(b"cancelled" in line for line in harness.ledger())


async def test_a_server_ends_with_its_client(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        on_lines, on_http = await harness.lines(), await (await harness.http()).greet()
        pids = [text_of(await client.ask(call("pid"))) for client in (on_lines, on_http)]
        on_lines.writer.close()
        await on_http.http.delete(on_http.url, headers=on_http.headers)
        await eventually(lambda: not any(map(is_alive, pids)))
        assert (await on_http.post(call("pid"))).status == 404
