"""A server that dies, forgets or speaks the other era, and a proxy that fails itself."""

import json
import os
import signal

import pytest

from tests.proxy.harness import MODERN, call, eventually, initialize, proxy_harness, request, text_of
from tests.support import CASES_SERVER, entry, free_port, is_alive
from tests.support.peers import COMMANDS, listening
from toolvet.core.trace import Notice, Trace, TraceError, Unanswered


def outcome_of(reply):
    return reply["error"]["data"]["outcome"]


def methods(harness):
    return [json.loads(line)["method"] for line in harness.ledger()]


async def test_waiting_calls_end_as_unknown_and_the_next_gets_a_fresh_server(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.lines()).greet()
        await client.ask(request("logging/setLevel", {"level": "debug"}))
        client.send(request("hang"), call("die"))
        replies = [await client.receive(), await client.receive()]
        assert list(map(outcome_of, replies)) == ["unknown", "unknown"]
        assert "exited with code 3" in replies[0]["error"]["message"]
        assert "result" in await client.ask(call("save"))
        opening = ["initialize", "notifications/initialized", "logging/setLevel"]
        assert methods(harness) == [*opening, "hang", "tools/call", *opening, "tools/call"]
        assert (harness.runs("die"), [notice.topic for notice in harness.events(Notice)]) == (1, ["fresh_upstream"])


async def test_a_fresh_server_that_speaks_another_revision_is_not_used(tmp_path):
    source = """
@on("initialize")
def fickle(request):
    return {"protocolVersion": "2025-03-26" if "die" in open("ledger").read() else "2025-11-25", **GREETING}
"""
    async with proxy_harness(tmp_path, source) as harness:
        client = await (await harness.lines()).greet()
        await client.ask(call("die"))
        reply = await client.ask(call("save"))
        assert (outcome_of(reply), harness.runs()) == ("not_sent", 0)
        assert "now speaks 2025-03-26" in reply["error"]["message"]


@pytest.mark.parametrize("kind", ["command", "url"])
async def test_a_server_that_cannot_be_reached_leaves_the_call_not_sent(tmp_path, kind):
    server = {kind: "no-such-program" if kind == "command" else f"http://127.0.0.1:{free_port()}/mcp"}
    async with proxy_harness(tmp_path, servers={"s": server}) as harness:
        for client in (await harness.lines(), await harness.http()):
            assert outcome_of(await client.ask(initialize())) == "not_sent"


async def test_a_forgotten_session_is_reopened_and_the_clients_session_continues(tmp_path):
    (front := tmp_path / "front").mkdir()
    forgetting = [{"kind": "expired_session", "times": 1}]
    async with proxy_harness(tmp_path, faults=forgetting) as far:
        servers = {"s": {"url": (await far.http()).url}}
        async with proxy_harness(front, servers=servers) as harness:
            client = await (await harness.http()).greet()
            assert (outcome_of(await client.ask(call("save"))), far.runs()) == ("not_sent", 0)
            assert "result" in await client.ask(call("save"))
            assert (far.runs(), methods(far).count("initialize")) == (1, 2)


async def test_over_http_no_call_overtakes_the_handshake(tmp_path):
    with listening("typescript", "http") as url:
        async with proxy_harness(tmp_path, servers={"s": {"url": url}}) as harness:
            client = await harness.lines()
            client.send(initialize(), {"jsonrpc": "2.0", "method": "notifications/initialized"}, call("echo", text="a"))
            await client.receive()
            assert text_of(await client.receive()) == "a"


async def test_an_http_server_that_we_start_serves_all_sessions(tmp_path):
    port = free_port()
    server = entry([*COMMANDS["typescript"], "http", str(port)], url=f"http://127.0.0.1:{port}/mcp")
    async with proxy_harness(tmp_path, servers={"s": server}) as harness:
        for client in [await (await harness.lines()).greet() for _ in range(2)]:
            assert text_of(await client.ask(call("echo", text="a"))) == "a"


async def test_a_server_that_died_unnoticed_is_replaced_before_the_next_call(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.lines()).greet()
        first = int(text_of(await client.ask(call("pid"))))
        [session] = harness.proxy.sessions
        generation = session.generation
        os.kill(first, signal.SIGKILL)
        await eventually(lambda: session.generation != generation and not is_alive(first))
        promised = session.generation
        assert int(text_of(await client.ask(call("pid")))) != first
        assert session.generation == promised


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_modern_client_is_told_that_the_server_is_legacy(tmp_path, transport):
    with listening("mcp1", "http") as url:
        server = {"url": url} if transport == "http" else entry(COMMANDS["mcp1"])
        async with proxy_harness(tmp_path, servers={"s": server}) as harness:
            reply = await (await harness.http()).ask(request("tools/list", {"_meta": MODERN}))
            assert "does not translate between eras" in reply["error"]["message"]


async def test_a_legacy_client_is_told_that_the_server_is_modern(tmp_path):
    async with proxy_harness(tmp_path, 'del METHODS["initialize"]') as harness:
        error = (await (await harness.lines()).ask(initialize()))["error"]
        assert (error["code"], "have no `initialize`" in error["message"]) == (-32601, True)


async def test_a_modern_servers_own_error_is_not_taken_for_a_mismatch(tmp_path):
    async with proxy_harness(tmp_path, servers={"s": entry(CASES_SERVER, env={"CASES_DB": "cases.db"})}) as harness:
        reply = await (await harness.lines()).ask(request("no/such", {"_meta": MODERN}))
        assert (reply["error"]["code"], "eras" in reply["error"]["message"]) == (-32601, False)


@pytest.mark.parametrize(("forwards", "expected"), [(False, ("not_sent", 0)), (True, ("unknown", 1))])
async def test_a_stage_that_crashes_refuses_the_call_and_the_session_goes_on(tmp_path, forwards, expected):
    async def crashing(message, context, forward):
        if message.tool != "save" or forwards:
            outcome = await forward(message, context)
        if message.tool == "save":
            raise KeyError("private")
        return outcome

    async with proxy_harness(tmp_path, before=[crashing]) as harness:
        client = await harness.lines()
        reply = await client.ask(call("save"))
        assert "result" in await client.ask(request("ping"))
        assert (outcome_of(reply), harness.runs()) == expected
        assert "private" not in json.dumps(reply)
        assert harness.events(Unanswered)[0].outcome == expected[0]


async def test_a_call_that_cannot_be_recorded_is_not_sent(tmp_path):
    class FullDisk(Trace):
        def flush(self):
            raise TraceError("cannot write the trace: No space left on device")

    async with proxy_harness(tmp_path, trace=FullDisk()) as harness:
        reply = await (await harness.lines()).ask(call("save"))
        assert (outcome_of(reply), harness.ledger()) == ("not_sent", [])
        assert "No space left" in reply["error"]["message"]
