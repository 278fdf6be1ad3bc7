"""The HTTP client against behaviour that has been reported of real servers and their gateways."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support import free_port
from toolvet.config import resolve, single_server_config
from toolvet.core.wire import Cause, NotSent, Unknown
from toolvet.report.inspection import handshake_info
from toolvet.servers.client import ServerError, connect

GREETING = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}


def reply_to(message, result):
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def server(on_call):
    async def handle(request):
        if request.method != "POST":
            return await on_call(request, None) if "last-event-id" in request.headers else web.Response(status=405)
        message = await request.json()
        if message["method"] == "initialize":
            return web.json_response(reply_to(message, GREETING), headers={"mcp-session-id": "one"})
        if message["method"] == "tools/call":
            return await on_call(request, message)
        return web.Response(status=400 if "id" in message else 202)

    return handle


def reach(url, **keys):
    return connect(resolve(single_server_config(url=str(url), **keys), "server"))


async def outcome(handler, path="/mcp"):
    async with RawTestServer(handler) as running, reach(running.make_url(path)) as session:
        return await session.call_tool("t")


async def echo_headers(request, message):
    return web.json_response(reply_to(message, {name.lower(): value for name, value in request.headers.items()}))


def events(text):
    return web.Response(text=text, content_type="text/event-stream")


async def test_the_session_and_the_agreed_revision_are_sent_back():
    headers = (await outcome(server(echo_headers))).message.result
    assert (headers["mcp-session-id"], headers["mcp-protocol-version"]) == ("one", "2025-06-18")


async def test_crlf_keep_alives_and_data_over_several_lines():
    async def stream(_, message):
        lines = json.dumps(reply_to(message, {"ok": 1}), indent=1).split("\n")
        return events(": ping\r\n\r\nid: 1\r\ndata:\r\n\r\n" + "".join(f"data: {line}\r\n" for line in lines) + "\r\n")

    assert (await outcome(server(stream))).message.result == {"ok": 1}


async def test_a_broken_stream_is_resumed_and_the_call_not_repeated():
    calls = []

    async def stream(request, message):
        if message:
            calls.append(message)
            return events("id: 41\nretry: 10\ndata:\n\n")
        return events(f"data: {json.dumps(reply_to(calls[0], {'after': request.headers['last-event-id']}))}\n\n")

    assert (await outcome(server(stream))).message.result == {"after": "41"}
    assert len(calls) == 1


async def test_a_redirect_to_the_final_slash_is_followed_with_the_body():
    async def handle(request):
        if request.path == "/mcp":
            return web.Response(status=307, headers={"location": "/mcp/"})
        return await server(echo_headers)(request)

    assert not (await outcome(handle)).message.failed


async def test_a_redirect_to_another_origin_is_not_followed():
    seen = []

    async def elsewhere(request):
        seen.append(request)
        return web.Response()

    async with RawTestServer(elsewhere) as other:

        async def handle(_):
            return web.Response(status=307, headers={"location": str(other.make_url("/mcp"))})

        with pytest.raises(ServerError, match="another origin"):
            await outcome(handle)
    assert seen == []


async def test_a_loop_of_redirects_names_the_limit():
    async def handle(_):
        return web.Response(status=307, headers={"location": "/mcp"})

    with pytest.raises(ServerError, match="limit of 5 redirects"):
        await outcome(handle)


async def test_a_connection_dropped_after_the_effect_is_unknown_and_not_sent_again():
    calls = []

    async def drop(request, message):
        calls.append(message)
        request.transport.abort()
        return web.Response()

    assert isinstance(await outcome(server(drop)), Unknown)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (401, NotSent, Cause.CREDENTIALS),
        (404, NotSent, Cause.SESSION_EXPIRED),
        (429, NotSent, Cause.HTTP_STATUS),
        (502, Unknown, Cause.HTTP_STATUS),
        (200, Unknown, Cause.HTTP_STATUS),
    ],
)
async def test_an_html_page_in_place_of_a_reply_gets_the_outcome_of_its_status(status, kind, cause):
    async def page(*_):
        return web.Response(status=status, text="<h1>Sorry</h1>", content_type="text/html")

    ended = await outcome(server(page))
    assert (type(ended), ended.cause) == (kind, cause)
    assert "Sorry" in ended.detail


async def test_refused_credentials_are_not_a_broken_server():
    async def refuse(_):
        return web.Response(status=401)

    with pytest.raises(ServerError, match="refused the credentials") as raised:
        await outcome(refuse)
    assert raised.value.exit_code == 3


async def test_a_closed_port_is_reported_as_unreachable():
    with pytest.raises(ServerError, match="cannot connect") as raised:
        async with reach(f"http://127.0.0.1:{free_port()}/mcp"):
            pass
    assert raised.value.cause is Cause.UNREACHABLE


async def test_the_address_that_answered_is_shown_without_its_query():
    async def handle(request):
        if request.path == "/mcp":
            return web.Response(status=307, headers={"location": "/v2/mcp?key=fake"})
        return await server(echo_headers)(request)

    async with RawTestServer(handle) as running, reach(running.make_url("/mcp")) as session:
        assert handshake_info(session)["redirectedTo"] == str(running.make_url("/v2/mcp"))
