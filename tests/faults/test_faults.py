"""For each fault: what the client saw on a real connection, and how often the server ran the call."""

import asyncio
import json

import aiohttp
import pytest

from tests.proxy.harness import SAVED, call, eventually, proxy_harness, request, text_of
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet.core.trace import FaultInjected
from toolvet.proxy.faults.catalogue import kind_names


def data(reply):
    return reply["result"]["structuredContent"]


REPLIES = [
    ({"kind": "latency", "seconds": 0.05}, 1, lambda reply: data(reply) == SAVED),
    ({"kind": "slow_drip", "seconds": 0.1}, 1, lambda reply: data(reply) == SAVED),
    ({"kind": "duplicate_call"}, 2, lambda reply: data(reply) == SAVED),
    ({"kind": "crash"}, 1, lambda reply: "unknown" in json.dumps(reply)),
    ({"kind": "crash", "when": "before"}, 0, lambda reply: "error" in reply or reply["result"]["isError"]),
    ({"kind": "tool_error"}, 0, lambda reply: reply["result"]["isError"]),
    ({"kind": "rpc_error", "code": -32050}, 0, lambda reply: reply["error"]["code"] == -32050),
    ({"kind": "truncate"}, 1, lambda reply: json.dumps(SAVED).startswith(text_of(reply)) and "}" not in text_of(reply)),
    ({"kind": "garbage"}, 1, lambda reply: "Tea" not in json.dumps(reply) and not reply["result"].get("isError")),
    (
        {"kind": "rename_field", "field": "title", "to": "name"},
        1,
        lambda reply: json.loads(text_of(reply))["name"] == data(reply)["name"],
    ),
    ({"kind": "retype_field", "field": "id"}, 1, lambda reply: data(reply)["id"] == "7"),
    ({"kind": "partial_success"}, 1, lambda reply: data(reply)["items"] == [1, 2]),
    ({"kind": "huge_result", "size_kb": 200}, 1, lambda reply: len(json.dumps(reply)) > 200_000),
    ({"kind": "missing_tool"}, 0, lambda reply: "Unknown tool" in reply["error"]["message"]),
]
SILENCES = [({"kind": "timeout"}, 0), ({"kind": "lose_reply"}, 1)]
DROPS = [({"kind": "drop_connection"}, 1), ({"kind": "drop_connection", "when": "before"}, 0)]
STATUSES = [
    ({"kind": "http_error", "status": 429}, 429),
    ({"kind": "http_error"}, 503),
    ({"kind": "expired_token"}, 401),
    ({"kind": "expired_session"}, 404),
]
LISTS = [
    ({"kind": "missing_tool"}, lambda tools: "save" not in tools),
    ({"kind": "changed_description"}, lambda tools: tools["save"]["description"] != "Saves."),
    ({"kind": "changed_schema"}, lambda tools: tools["save"]["inputSchema"]["required"] == ["api_version"]),
]


def with_fault(folder, fault, **options):
    return proxy_harness(folder, faults=[{"tools": ["s/save"], **fault}], **options)


def test_every_kind_is_tested():
    tested = {case[0]["kind"] for case in (*REPLIES, *SILENCES, *DROPS, *STATUSES, *LISTS)}
    assert tested | {"invalid_json"} == set(kind_names())


@pytest.mark.parametrize("transport", ["lines", "http"])
@pytest.mark.parametrize(("fault", "runs", "is_as_promised"), REPLIES)
async def test_a_fault_that_ends_in_a_reply(tmp_path, transport, fault, runs, is_as_promised):
    async with with_fault(tmp_path, fault) as harness:
        client = await (await getattr(harness, transport)()).greet()
        reply = await client.ask(call("save"))
        assert is_as_promised(reply), reply
        assert (harness.runs(), [event.kind for event in harness.events(FaultInjected)]) == (runs, [fault["kind"]])
        assert text_of(await client.ask(call("pid"))).isdecimal()


@pytest.mark.parametrize(("fault", "runs"), SILENCES)
async def test_a_fault_that_gives_no_reply(tmp_path, fault, runs):
    async with with_fault(tmp_path, fault) as harness:
        client = await (await harness.lines()).greet()
        client.send(call("save", id=1))
        await eventually(lambda: harness.events(FaultInjected))
        assert (await client.ask(call("pid", id=2)))["id"] == 2
        assert harness.runs() == runs


@pytest.mark.parametrize(("fault", "runs"), DROPS)
async def test_a_dropped_connection(tmp_path, fault, runs):
    async with with_fault(tmp_path, fault) as harness:
        lines, http = await (await harness.lines()).greet(), await (await harness.http()).greet()
        lines.send(call("save"))
        assert await lines.line() == b""
        with pytest.raises(aiohttp.ClientError):
            await http.ask(call("save"))
        assert harness.runs() == 2 * runs


@pytest.mark.parametrize(("fault", "status"), STATUSES)
async def test_a_fault_of_http_is_a_status_and_is_refused_on_stdio(tmp_path, fault, status):
    async with with_fault(tmp_path, fault) as harness:
        assert (await (await (await harness.http()).greet()).post(call("save"))).status == status
        assert harness.runs() == 0
    refused = await asyncio.to_thread(toolvet, "proxy", cwd=tmp_path)
    assert refused.code == 2 and fault["kind"] in refused.err


@pytest.mark.parametrize(("fault", "is_as_promised"), LISTS)
async def test_a_fault_in_the_list(tmp_path, fault, is_as_promised):
    async with with_fault(tmp_path, fault) as harness:
        listed = await (await (await harness.lines()).greet()).ask(request("tools/list"))
        tools = {tool["name"]: tool for tool in listed["result"]["tools"]}
        assert is_as_promised(tools) and tools["pid"]["description"] == "A tool."


async def test_invalid_json_is_one_line_that_no_parser_reads(tmp_path):
    async with with_fault(tmp_path, {"kind": "invalid_json"}) as harness:
        client = await (await harness.lines()).greet()
        client.send(call("save"))
        with pytest.raises(json.JSONDecodeError):
            json.loads(await client.line())
        assert harness.runs() == 1


async def test_the_seed_alone_decides_which_calls_get_a_fault(tmp_path):
    async def struck(seed, **fault):
        async with with_fault(tmp_path, {"kind": "tool_error", "probability": 0.5, **fault}, seed=seed) as harness:
            client = await (await harness.lines()).greet()
            return ["isError" in (await client.ask(call("save")))["result"] for _ in range(40)]

    first = await struck(1)
    assert 5 < sum(first) < 35
    assert first == await struck(1) != await struck(2)
    assert sum(await struck(1, times=3)) == 3


def test_an_unknown_kind_is_named_with_the_nearest(tmp_path):
    write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path))}, faults=[{"kind": "loose_reply"}])
    ran = toolvet("proxy", cwd=tmp_path)
    assert ran.code == 2 and "lose_reply" in ran.err
