"""The client against stdio servers that misbehave in ways reported of real servers."""

import pytest

from tests.support import scripted_server
from toolvet.config import resolve, single_server_config
from toolvet.core.trace import MessageSent, Trace
from toolvet.core.wire import Cause, NotSent, Unknown
from toolvet.servers.client import ServerError, connect, handshake


@pytest.fixture
def connect_scripted(tmp_path):
    def connect_to(source, trace=None, **keys):
        return connect(resolve(single_server_config(scripted_server(tmp_path, source), **keys), "server"), trace=trace)

    return connect_to


async def names(connection):
    async with connection as session:
        return [tool["name"] for tool in await session.list("tools/list")]


async def outcome(connection, **settings):
    async with connection as session:
        await session.list("tools/list")
        return await session.call_tool("t", **settings)


async def test_a_banner_and_an_early_notification_are_recorded_and_reading_goes_on(connect_scripted):
    trace = Trace.in_memory()
    source = """
        write(b"\\x1b[32mReady \\xff\\r\\n\\n")
        send(method="notifications/message", params={"level": "info", "data": "hi"})
        tool(name="t")(lambda: "")
    """
    assert await names(connect_scripted(source, trace)) == ["t"]
    flawed = [event.message.raw for event in trace.events if isinstance(event, MessageSent) and event.message.flaw]
    assert flawed == [b"\x1b[32mReady \xff\r"]


async def test_every_page_is_followed_also_past_an_empty_cursor(connect_scripted):
    source = """
        @on("tools/list")
        def pages(request):
            cursor = request.get("params", {}).get("cursor")
            name, following = {None: ("a", ""), "": ("b", "x"), "x": ("c", None)}[cursor]
            return {"tools": [{"name": name}], "nextCursor": following}
    """
    assert await names(connect_scripted(source)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ('{"tools": [], "nextCursor": "same"}', "in a loop"),
        ('{"tools": [], "nextCursor": str(request["id"])}', "limit of 10,000 pages"),
        ('{"tools": None} if "params" in request else {"tools": [{}], "nextCursor": "x"}', 'no list "tools"'),
        ('send(id=request["id"], error={"code": -32603, "message": "db is down"})', "db is down"),
    ],
)
async def test_a_list_that_cannot_be_read_in_full_is_an_error(connect_scripted, page, complaint):
    with pytest.raises(ServerError, match=complaint) as raised:
        await names(connect_scripted(f'on("tools/list")(lambda request: {page})'))
    assert raised.value.stage == "list"


async def test_a_server_that_dies_on_import_is_reported_with_its_exit_code_and_stderr(connect_scripted):
    with pytest.raises(ServerError, match=r"(?s)exited with code 1.*KeyError: 'BILLING_URL'.*env") as raised:
        await names(connect_scripted("import os; os.environ['BILLING_URL']"))
    assert raised.value.stage == "start"


async def test_a_secret_in_the_stderr_tail_is_masked(connect_scripted):
    with pytest.raises(ServerError, match=r"bad key \[secret:"):
        await names(
            connect_scripted("import os; sys.exit('bad key ' + os.environ['API_KEY'])", env={"API_KEY": "fake-key-1"})
        )


@pytest.mark.parametrize("reaction", ["None", "sys.exit(1)", 'send(id=request["id"], error={"code": -32602})', "{}"])
async def test_a_legacy_server_is_reached_however_it_reacts_to_server_discover(connect_scripted, reaction, monkeypatch):
    monkeypatch.setattr(handshake, "PROBE_WAIT_S", 0.2)
    assert await names(
        connect_scripted(f'on("server/discover")(lambda request: {reaction}); tool(name="t")(lambda: "")')
    ) == ["t"]


async def test_a_silent_server_is_a_timeout_of_the_handshake(connect_scripted):
    with pytest.raises(ServerError) as raised:
        await names(connect_scripted("sys.stdin.read()", start_timeout_s=0.3))
    assert (raised.value.stage, raised.value.cause) == ("handshake", Cause.TIMEOUT)


async def test_a_server_that_floods_stderr_is_not_blocked(connect_scripted):
    assert await names(connect_scripted("sys.stderr.write('x' * 3_000_000)")) == []


async def test_a_reply_of_70_mib_is_read(connect_scripted):
    reply = await outcome(connect_scripted('tool(name="t")(lambda: "x" * 70 * 2**20)'))
    assert len(reply.message.text) == 70 * 2**20


async def test_an_endless_message_names_the_limit_and_ends_the_connection(connect_scripted):
    async with connect_scripted('tool(name="t")(lambda: [write(b"x" * 2**20) for _ in iter(int, 1)])') as session:
        first, second = await session.call_tool("t"), await session.call_tool("t")
    assert (type(first), first.cause, type(second)) == (Unknown, Cause.LIMIT, NotSent)
    assert "128 MiB" in first.detail


async def test_a_reply_nested_too_deep_names_the_limit(connect_scripted):
    source = """on("tools/call")(lambda _: write(b'{"id":4,"result":' + b"[" * 5000 + b"]" * 5000 + b"}\\n"))"""
    assert "limit of 128 levels" in (await outcome(connect_scripted(source))).detail


async def test_an_exit_during_a_call_leaves_the_outcome_unknown(connect_scripted):
    ended = await outcome(connect_scripted('import os; tool(name="t")(lambda: os._exit(7))'))
    assert (type(ended), ended.detail) == (Unknown, "the server exited with code 7")


async def test_a_truncated_reply_is_shown_with_the_timeout(connect_scripted):
    ended = await outcome(connect_scripted("""on("tools/call")(lambda _: write(b'{"id":4,"resu\\n'))"""), timeout_s=1.5)
    assert ended.cause is Cause.TIMEOUT
    assert '{"id":4,"resu' in ended.detail


async def test_a_request_that_we_did_not_offer_gets_an_error_and_a_ping_an_answer(connect_scripted):
    source = """
        @tool()
        def t():
            send(id=4, method="sampling/createMessage", params={})
            refusal = receive()
            send(id="p", method="ping")
            return [refusal["error"]["code"], receive()["result"]]
    """
    assert (await outcome(connect_scripted(source))).message.text == "[-32601, {}]"


async def test_a_legacy_task_is_followed_to_its_result(connect_scripted):
    source = """
        tool(name="t", execution={"taskSupport": "required"})(lambda: "")
        on("tools/call")(lambda request: {"task": {"taskId": "k", "status": "working", **request["params"]["task"]}})
        on("tasks/result")(lambda request: {"content": [{"type": "text", "text": request["params"]["taskId"]}]})
    """
    assert (await outcome(connect_scripted(source))).message.text == "k"


MODERN = """
        on("server/discover")(lambda _: {"supportedVersions": ["2026-07-28"], **GREETING})
"""


async def test_a_modern_task_is_polled_and_its_question_answered(connect_scripted):
    source = f"""{MODERN}
        told = []
        on("tools/call")(lambda _: {{"resultType": "task", "taskId": "k", "status": "working"}})
        on("tasks/update")(lambda request: told.append(request["params"]["inputResponses"]) or {{}})

        @on("tasks/get")
        def poll(_):
            if told:
                return {{"status": "completed", "result": {{"structuredContent": told[0]}}}}
            asked = {{"q": {{"method": "roots/list"}}}}
            return {{"status": "input_required", "pollIntervalMs": 1, "inputRequests": asked}}
    """
    assert (await outcome(connect_scripted(source))).message.result["structuredContent"] == {"q": {"roots": []}}


async def test_endless_rounds_of_input_name_the_limit(connect_scripted):
    source = MODERN + '        on("tools/call")(lambda _: {"resultType": "input_required", "requestState": "s"})'
    assert "limit of 32 rounds" in (await outcome(connect_scripted(source))).detail
