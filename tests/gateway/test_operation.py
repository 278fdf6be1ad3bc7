"""What an operator relies on: the health route, draining, word of changed servers, and live telemetry."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.policy.bank import ALLOW, ASK, FAKE_KEY, READ, bank, write
from tests.policy.peer import modern
from tests.proxy.harness import HttpClient, call, eventually, initialize, serving, text_of
from tests.support import entry, scripted_server, write_config
from toolvet.config import load
from toolvet.core.trace import Notice, read
from toolvet.proxy.definitions import DefinitionWatcher
from toolvet.report.otel import live

SLOW_SERVER = """
import os, time

@tool()
def slow(name):
    open(name, "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return "finished"
"""


async def health(http, base):
    response = await http.get(f"{base}/healthz", headers={"Host": "balancer.example.com"})
    return response.status, await response.json()


@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_sigterm_lets_open_calls_end_and_takes_no_new_ones(tmp_path, ends_in_time):
    write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, SLOW_SERVER))})
    with serving("proxy", "--trace", "t.jsonl", "--drain", 60 if ends_in_time else 1, cwd=tmp_path) as (process, base):
        async with aiohttp.ClientSession() as http:
            legacy, stateless = await HttpClient(http, f"{base}/s/mcp").greet(), HttpClient(http, f"{base}/s/mcp")
            idle_stream = await legacy.get()
            calls = asyncio.gather(
                legacy.ask(call("slow", name="a")),
                stateless.ask(modern("tools/call", name="slow", arguments={"name": "b"})),
            )
            await eventually(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
            assert await health(http, base) == (200, {"status": "ok", "restart_needed": False})
            process.send_signal(signal.SIGTERM)
            if ends_in_time:
                while (await health(http, base))[0] != 503:
                    await asyncio.sleep(0.01)
                for client, message in ((legacy, call("slow", name="c")), (stateless, initialize())):
                    assert (await client.post(message)).status == 503
                (tmp_path / "go").touch()
                assert [text_of(reply) for reply in await calls] == ["finished"] * 2
            else:
                assert [reply["error"]["data"]["outcome"] for reply in await calls] == ["unknown"] * 2
            assert await asyncio.to_thread(process.wait, 50) == 0
            idle_stream.close()
    assert not (tmp_path / "c").exists()
    assert json.loads((tmp_path / "t.jsonl").read_text().splitlines()[-1])["type"] == "seal"


async def test_each_change_of_an_imported_server_is_reported_once(tmp_path):
    def define(**servers):
        (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))

    define(a={"command": "x"}, b={"command": "y"})
    said, config = [], load(write_config(tmp_path, **{"import": [".mcp.json"]}))
    watcher = DefinitionWatcher(config, ["a", "b"], lambda _, text: said.append(text), {})
    define(a={"command": "x", "env": {"KEY": FAKE_KEY}}, c={"command": "z"})
    assert await watcher.check() == await watcher.check()
    assert [text.partition(". Restart")[0] for text in said] == [
        'server "a" has changed (env), and still runs as it was',
        'server "b" was removed, and is still served',
        'server "c" is new, and not served',
    ]
    define(b={"command": "y"}, a={"command": "x"})
    assert await watcher.check() == []


@asynccontextmanager
async def collector(answer=None):
    bodies = []

    async def receive(request):
        body = await request.read()
        status = await answer() if answer else 200
        bodies.extend([(body, request.headers)] * (status == 200))
        return web.Response(status=status)

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    async with TestServer(app) as server:
        yield str(server.make_url("")), bodies


def spans_in(bodies):
    spans = [span for body, _ in bodies for span in json.loads(body)["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    return [span | {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]} for span in spans]


async def test_a_decision_arrives_while_its_call_is_held_and_secrets_never_do(tmp_path):
    async with bank(tmp_path, ASK, READ, approvals={"wait_s": 60}) as harness, collector() as (url, bodies):
        async with live.SpanStream(harness.trace, live.Collector(url, {}, content=True), print).running():
            client = await harness.client("ann")
            paying = asyncio.create_task(client("pay", to="bo"))
            [asked] = await eventually(
                lambda: [each for each in spans_in(bodies) if each["name"] == "toolvet.decision"]
            )
            assert (asked["toolvet.effect"], asked["toolvet.identity"], paying.done()) == ("ask", "ann", False)
            harness.state.approvals.grant(harness.state.approvals.all()[0].id, "cy")
            await paying
            await client("read", path="x" * 31_980 + FAKE_KEY)
        spans = spans_in(bodies)
        [paid] = [each for each in spans if each["name"] == "tools/call pay"]
        assert (asked["traceId"], asked["parentSpanId"]) == (paid["traceId"], paid["spanId"])
        assert [each.get("toolvet.by") for each in spans if each["name"] == "toolvet.approval"] == [None, "cy", "cy"]
        assert len({each["spanId"] for each in spans}) == len(spans)
        assert "tools/call read" in str(spans)
        assert FAKE_KEY[:8] not in str(spans)


async def test_a_collector_that_hangs_holds_up_no_call_and_the_loss_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MAX_WAITING_SPANS", 10)
    monkeypatch.setattr(live, "RETRY_S", 0.01)
    reached, released, statuses, warnings = asyncio.Event(), asyncio.Event(), [503], []

    async def answer():
        reached.set()
        await released.wait()
        return statuses.pop() if statuses else 200

    async with bank(tmp_path, READ) as harness, collector(answer) as (url, bodies):
        async with live.SpanStream(harness.trace, live.Collector(url, {}), warnings.append).running():
            client = await harness.client()
            await reached.wait()
            assert [await client("balance") for _ in range(30)] == [None] * 30
            await asyncio.sleep(2 * live.INTERVAL_S)
            released.set()
            await eventually(lambda: len(warnings) == 2)
        assert "HTTP 503" in warnings[0]
        # One span for the handshake, one for the tool list, and two for each call.
        assert sum(int(each.split()[0]) for each in warnings[1:]) + len(spans_in(bodies)) == 62


async def test_the_real_command_streams_protobuf_and_reports_an_edited_server(tmp_path):
    path = write(tmp_path, ALLOW)
    async with collector() as (url, bodies), aiohttp.ClientSession() as http:
        options = "--otlp", url, "--otlp-format", "protobuf", "--otlp-header", "X-Key: fake", "--timeout", 50
        with serving("proxy", "--trace", "t.jsonl", *options, cwd=tmp_path) as (_, base):
            await HttpClient(http, f"{base}/bank/mcp").ask(modern("tools/call", name="pay", arguments={"to": "bo"}))
            await eventually(lambda: any(b"tools/call pay" in body for body, _ in bodies))
            write(tmp_path, READ)
            assert not (await health(http, base))[1]["restart_needed"]
            path.write_text(path.read_text().replace('"-S"', '"-S", "-u"'))
            assert await health(http, base) == (200, {"status": "ok", "restart_needed": True})
    assert ExportTraceServiceRequest.FromString(bodies[0][0]).resource_spans[0].scope_spans[0].spans
    assert bodies[0][1]["X-Key"] == "fake"
    assert not any(b'"bo"' in body for body, _ in bodies)
    notices = [each.text for each in read(tmp_path / "t.jsonl") if isinstance(each, Notice)]
    assert any('"bank" has changed (args)' in text for text in notices)
