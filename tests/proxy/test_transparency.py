"""The proxy passes messages on unchanged and without buffering."""

import asyncio
import json

import pytest

from tests.proxy.harness import call, events_of, eventually, notification, proxy_harness, request, text_of
from toolvet.core.trace import MessageSent, join_exchanges
from toolvet.core.wire.revisions import LEGACY

ODD_REPLY = '{ "result":{"n":1.50,"big":123456789012345678901234567890,"x-new":"\\u00e9"} ,"id":"a","jsonrpc":"2.0"}'


def say(*lines, id=None):
    return request("say", {"raw": "".join(f"{line}\n" for line in lines)}, id)


async def test_bytes_pass_unchanged_in_both_directions(tmp_path):
    sent = b'{"x-new": [1.0e0],  "id":"a", "method":"say","params":{"raw":%b}}' % json.dumps(ODD_REPLY + "\n").encode()
    async with proxy_harness(tmp_path) as harness:
        client = await harness.lines()
        client.send(sent)
        assert await client.line() == ODD_REPLY.encode() + b"\n"
        assert harness.ledger() == [sent]


async def test_bytes_pass_unchanged_over_http(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.http()).greet()
        assert [event.data async for event in events_of(await client.post(say(ODD_REPLY, id="a")))] == [
            ODD_REPLY.encode()
        ]


@pytest.mark.parametrize("revision", LEGACY)
async def test_the_revision_is_left_to_client_and_server(tmp_path, revision):
    async with proxy_harness(tmp_path) as harness:
        for client in (await harness.lines(), await harness.http()):
            await client.greet(revision)
            assert "result" in await client.ask(call("save"))
        assert sum(revision.encode() in line for line in harness.ledger()) == 2


async def test_what_is_no_json_passes_too(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await harness.lines()
        client.send(b"{not json", say("Server ready!"))
        assert await client.line() == b"Server ready!\n"
        assert harness.ledger()[0] == b"{not json"


async def test_progress_arrives_while_the_call_is_still_open(tmp_path):
    progress = notification("notifications/progress", progressToken="t", progress=1)
    slow = say(json.dumps(progress))
    slow["params"]["_meta"] = {"progressToken": "t"}
    async with proxy_harness(tmp_path) as harness:
        assert await (await harness.lines()).ask(slow) == progress
        events = events_of(await (await (await harness.http()).greet()).post(slow))
        assert json.loads((await anext(events)).data) == progress


async def test_notifications_keep_their_place_around_a_reply(tmp_path):
    before, after = (notification("notifications/message", data=word) for word in ("before", "after"))
    said = [before, {"jsonrpc": "2.0", "id": 1, "result": {}}, after]
    async with proxy_harness(tmp_path) as harness:
        client = await harness.lines()
        client.send(say(*map(json.dumps, said), id=1))
        assert [await client.receive() for _ in said] == said


async def test_a_servers_request_may_use_the_id_of_the_open_call(tmp_path):
    question = request("roots/list", id=1)
    answer = b'{"jsonrpc":"2.0",  "id":1,"result":{"roots":[]}}'
    async with proxy_harness(tmp_path) as harness:
        client = await harness.lines()
        assert await client.ask(say(json.dumps(question), id=1)) == question
        client.send(answer)
        await eventually(lambda: answer in harness.ledger())
        asked, questioned = join_exchanges(harness.trace.events)
        assert (asked.reply, questioned.reply.raw) == (None, answer)


async def test_a_batch_passes_whole(tmp_path):
    source = """
def serve():
    while batch := receive():
        write(json.dumps([{"jsonrpc": "2.0", "id": each["id"], "result": {}} for each in batch]).encode() + b"\\n")
"""
    async with proxy_harness(tmp_path, source) as harness:
        replies = await (await harness.lines()).ask([request("ping", id=1), request("ping", id=2)])
        assert [reply["id"] for reply in replies] == [1, 2]
        assert len(harness.ledger()) == 1


async def test_a_reply_of_many_megabytes_passes(tmp_path):
    async with proxy_harness(tmp_path, "@tool()\ndef big(): return 'é' * 2_000_000") as harness:
        for client in (await harness.lines(), await (await harness.http()).greet()):
            assert text_of(await client.ask(call("big"))) == "é" * 2_000_000


async def test_a_client_that_does_not_read_holds_the_server_back(tmp_path):
    source = """
@on("flood")
def flood(request):
    os.set_blocking(1, False)
    line = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x" * 2000}}) + "\\n"
    import select
    for number in range(100_000):
        if not select.select([], [1], [], 1)[1]:
            break
        os.write(1, line.encode())
    os.set_blocking(1, True)
    with open("written", "w") as file:
        file.write(str(number))
    return {}
"""
    async with proxy_harness(tmp_path, source) as harness:
        client = await harness.lines()
        client.writer.transport.pause_reading()
        client.send(request("flood"))
        written = int(await eventually(lambda: (tmp_path / "written").exists() and (tmp_path / "written").read_text()))
        assert written < 2000
        client.writer.transport.resume_reading()
        assert [("result" in await client.receive()) for _ in range(written + 1)] == [False] * written + [True]


async def test_sessions_are_kept_apart(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        clients = [await (await harness.http()).greet() for _ in range(3)]
        pids = await asyncio.gather(*(client.ask(call("pid", id=1)) for client in clients))
        assert len(set(map(text_of, pids))) == 3
        assert len({event.session for event in harness.events(MessageSent)}) == 3


async def test_a_call_keeps_one_id_through_its_rounds_and_polls(tmp_path):
    source = """
@on("tools/call")
def in_rounds(request):
    if "requestState" not in request["params"]:
        return {"resultType": "input_required", "requestState": "s"}
    return {"resultType": "task", "taskId": "t"}
on("tasks/get")(lambda request: {"status": "completed"})
"""

    def next_round(**arguments):
        return request("tools/call", {"name": "save", "arguments": arguments, "requestState": "s"})

    async with proxy_harness(tmp_path, source) as harness:
        client = await harness.lines()
        for message in (call("save", a=1), next_round(a=2), next_round(a=1), request("tasks/get", {"taskId": "t"})):
            await client.ask(message)
        first, other_arguments, second, poll = (
            each.request_event.call for each in join_exchanges(harness.trace.events)
        )
        assert first == second == poll != other_arguments
