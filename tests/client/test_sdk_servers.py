"""Our client against servers built on the official SDKs."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.support import peers, wait_until
from toolvet.config import resolve, single_server_config
from toolvet.core.wire.revisions import LEGACY, MODERN
from toolvet.servers.client import connect

ANSWERS = {"elicitation/create": lambda _: {"action": "accept", "content": {"name": "Ada"}}}


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
@pytest.mark.parametrize("sdk", peers.COMMANDS)
async def test_everything_that_a_server_offers(sdk, transport, tmp_path):
    with ExitStack() as stack:
        url = None if transport == "stdio" else stack.enter_context(peers.listening(sdk, transport))
        target = resolve(single_server_config(None if url else peers.COMMANDS[sdk], url), "server")
        async with connect(target, answers=ANSWERS) as session:
            assert session.transport == transport
            assert session.revision == (MODERN[-1] if sdk == "mcp2" and transport != "sse" else LEGACY[-1])
            assert (session.server_info["name"], session.instructions) == ("peer", "A server for tests.")
            await lists_and_reads(session)
            await calls(session)
            await a_cancelled_call_is_cancelled_at_the_server(session, tmp_path / "marker")


async def lists_and_reads(session):
    assert {tool["name"] for tool in await session.list("tools/list")} >= {"echo", "add", "ask"}
    assert [each["uri"] for each in await session.list("resources/list")] == ["note://hello"]
    assert [each["name"] for each in await session.list("resources/templates/list")] == ["by_name"]
    assert [each["name"] for each in await session.list("prompts/list")] == ["greet"]
    read = await session.request("resources/read", {"uri": "note://by-name/tea"})
    assert read.message.result["contents"][0]["text"] == "A note on tea"


async def calls(session):
    long = "thé\u2028🍵" * 20_000
    assert (await session.call_tool("echo", {"text": long})).message.text == long
    sums = await asyncio.gather(*(session.call_tool("add", {"a": number, "b": 1}) for number in range(8)))
    assert [each.message.result["structuredContent"]["sum"] for each in sums] == list(range(1, 9))
    assert (await session.call_tool("fail")).message.failed
    steps = []
    await session.call_tool("count", {"to": 3}, on_progress=steps.append)
    assert [step["progress"] for step in steps] == [1, 2, 3]
    assert (await session.call_tool("ask")).message.text == "Hello, Ada"


async def a_cancelled_call_is_cancelled_at_the_server(session, marker):
    call = asyncio.create_task(session.call_tool("wait", {"seconds": 100, "marker": str(marker)}))
    await asyncio.to_thread(wait_until, marker.exists)
    call.cancel()
    await asyncio.to_thread(wait_until, lambda: marker.read_text() == "cancelled")


async def test_each_revision_can_be_requested():
    with peers.listening("mcp2", "http") as url:
        for revision in LEGACY + MODERN:
            async with connect(resolve(single_server_config(url=url, protocol=revision), "server")) as session:
                assert session.revision == revision
                assert (await session.call_tool("echo", {"text": "x"})).message.text == "x"


async def test_a_command_with_a_url_is_started_and_then_reached():
    config = single_server_config([*peers.COMMANDS["typescript"], "http", "${port}"], "http://127.0.0.1:${port}/mcp")
    async with connect(resolve(config, "server")) as session:
        assert (await session.call_tool("echo", {"text": "x"})).message.text == "x"
