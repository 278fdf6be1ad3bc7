"""The HTTP listener's origin checks, routing and sessions, tested through a proxy."""

import json

import pytest
from aiohttp import web

from tests.proxy.harness import (
    LEDGER_SERVER,
    HttpClient,
    call,
    events_of,
    eventually,
    initialize,
    notification,
    proxy_harness,
    request,
    text_of,
)
from tests.support import entry, is_alive, scripted_server
from toolvet.core.errors import UsageError
from toolvet.proxy.serve import RequestRefused
from toolvet.proxy.serve.origins import OriginChecker


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "https://pages.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost.pages.example"}, 403),
        ({"host": "pages.example"}, 403),
        ({"content_type": "text/plain"}, 415),
    ],
)
async def test_a_web_page_cannot_reach_the_server(tmp_path, headers, status):
    async with proxy_harness(tmp_path) as harness:
        assert (await (await harness.http()).post(initialize(), **headers)).status == status
        assert bool(harness.ledger()) == (status == 200)


def test_further_names_can_be_allowed():
    origins = OriginChecker("127.0.0.1", ["gateway.example", "https://app.example"])
    origins.check("gateway.example:443", "https://app.example")
    with pytest.raises(RequestRefused, match="--allow-host"):
        origins.check("gateway.example", "https://other.example")


async def test_listening_beyond_loopback_needs_authentication(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        with pytest.raises(UsageError, match="require authentication"):
            await harness.proxy.listen("0.0.0.0")


async def test_what_cannot_be_routed_gets_a_status_and_a_reason(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        client = await harness.http()
        answers = [
            await (await harness.http("other")).post(initialize()),
            await client.post(call("save")),
            await client.post(call("save"), mcp_session_id="gone"),
            await client.post(b"{not json"),
            await client.get(),
        ]
        assert [answer.status for answer in answers] == [404, 400, 404, 400, 405]
        assert all([(await answer.json())["error"]["message"] for answer in answers])
        assert harness.ledger() == []


async def test_a_session_belongs_to_one_server(tmp_path):
    server = entry(scripted_server(tmp_path, LEDGER_SERVER))
    async with proxy_harness(tmp_path, servers={"s": server, "thé vert": server}) as harness:
        first, second = await (await harness.http()).greet(), await (await harness.http("thé vert")).greet()
        assert "result" in await second.ask(call("save"))
        assert (await second.post(call("save"), mcp_session_id=first.headers["mcp-session-id"])).status == 404


async def test_a_message_that_belongs_to_no_request_comes_on_the_get_stream(tmp_path):
    changed = notification("notifications/tools/list_changed")
    async with proxy_harness(tmp_path) as harness:
        client = await (await harness.http()).greet()
        events = events_of(await client.get())
        await client.post(notification("say", raw=json.dumps(changed) + "\n"))
        assert json.loads((await anext(events)).data) == changed


async def test_an_idle_session_expires_with_its_server(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        harness.listener = await harness.proxy.listen(idle_s=1)
        client = await (await harness.http()).greet()
        stream = await client.get()
        pid = text_of(await client.ask(call("pid")))
        stream.close()
        await eventually(lambda: not is_alive(pid))
        assert (await client.post(call("pid"))).status == 404


async def test_an_event_stream_names_where_to_post_and_closing_it_stops_the_server(tmp_path):
    async with proxy_harness(tmp_path) as harness:
        http = (await harness.http()).http
        stream = await HttpClient(http, harness.listener.url("s", "sse")).get()
        events = events_of(stream)
        poster = HttpClient(http, harness.listener.base_url + (await anext(events)).data.decode())
        assert (await poster.post(call("pid"))).status == 202
        pid = text_of(json.loads((await anext(events)).data))
        stream.close()
        await eventually(lambda: not is_alive(pid))
        assert (await poster.post(request("ping"))).status == 404


async def test_the_upstream_gets_our_credentials_and_never_the_clients(tmp_path):
    seen = []

    async def refuse(request):
        seen.append(dict(request.headers))
        return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"}, text=request.headers["Authorization"])

    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server = {"url": f"http://127.0.0.1:{runner.addresses[0][1]}/mcp", "headers": {"Authorization": "Bearer fake-ours"}}
    try:
        async with proxy_harness(tmp_path, servers={"s": server}) as harness:
            response = await (await harness.http()).post(initialize(), authorization="Bearer fake-theirs", cookie="a=b")
            body = await response.text()
    finally:
        await runner.cleanup()
    assert "fake-ours" in str(seen) and "fake-theirs" not in str(seen) and "a=b" not in str(seen)
    assert (response.status, '"credentials"' in body, "fake-ours" in body) == (200, True, False)
