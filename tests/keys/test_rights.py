"""Which operations pass during which calls, and how keys are found and taken out. No process or socket is used."""

import asyncio
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.keys.rig import HOST, build_gate, granted
from tests.operations.wrappers import KEY
from toolvet.config.policy import Policy, PolicyRule
from toolvet.core.wire import Context, Message, Replied
from toolvet.proxy.edits.loosening import find_loosenings
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.keys.positions import is_signed
from toolvet.servers.keys.redaction import Redaction, StreamRedactor
from toolvet.servers.request_grants import RequestGrants
from toolvet.servers.sandbox.confined.requests import calls

GRANTS = RequestGrants(
    tools={
        "remove": (granted("DELETE /issues/{issue}"),),
        "save": (granted("PUT /repos/{repo}/contents/{path}"), granted("POST /issues/{issue}")),
        "quote": (granted("POST /frobnicate", "undecided"),),
        "topic": (granted("GET /topics/{topic}", "reads"),),
        "queue": (granted("POST /mails", after_reply=True),),
    },
    background=(granted("POST /heartbeats"),),
)


@pytest.fixture
def gate():
    return build_gate(GRANTS)


async def passes(gate, line, host=HOST):
    method, target = line.split()
    return (await gate.decide(HttpRequest(method=method, host=host, target=target))).refusal is None


@asynccontextmanager
async def calling(gate, tool, arguments=None, result=None, **context):
    started, ending = asyncio.Event(), asyncio.Event()

    async def server(request, _):
        started.set()
        await ending.wait()
        return Replied(request.reply(result or {"content": []}))

    request = Message.request(1, "tools/call", {"name": tool, "arguments": arguments or {}})
    task = asyncio.create_task(
        gate.calls(request, Context(server="s", session="", call="", emit=id, **context), server)
    )
    await asyncio.sleep(0)
    yield started
    ending.set()
    await task


@pytest.mark.parametrize(
    ("tool", "arguments", "line", "expected"),
    [
        ("topic", {}, "GET /anything/else", True),
        ("topic", {"topic": "delete"}, "GET /topics/delete", True),
        ("topic", {"topic": "7/delete"}, "GET /topics/7/delete", False),
        ("topic", {}, "GET /issues/7/delete", False),
        ("topic", {}, "GET /issues/7?_method=DELETE", False),
        ("topic", {}, "POST /frobnicate", False),
        ("topic", {}, "POST /heartbeats", True),
        ("topic", {}, "POST /tenant/oauth2/v2.0/token?grant_type=refresh_token", True),
        ("topic", {}, "POST /runners/7/reset_token?grant_type=refresh_token", False),
        ("topic", {}, "POST /users/7/token?grant_type=refresh_token", False),
        ("quote", {}, "POST /frobnicate", True),
        ("remove", {"issue": "7"}, "DELETE /issues/7", True),
        ("remove", {"issue": "7"}, "DELETE /repos/site", False),
        ("remove", {"issue": "7/comments"}, "DELETE /issues/7/comments", False),
        ("remove", {"issue": ".."}, "DELETE /issues/%2e%2e", False),
        ("remove", {"issue": "7"}, "POST /frobnicate", False),
        ("save", {"repo": "a/b", "path": "docs/a.md"}, "PUT /repos/a/b/contents/docs/a.md", True),
        ("save", {"repo": "a", "path": "x/../../keys"}, "PUT /repos/a/contents/x/../../keys", False),
        ("save", {}, "POST /issues/purge", False),
    ],
)
async def test_a_call_has_the_rights_of_its_tool(gate, tool, arguments, line, expected):
    async with calling(gate, tool, arguments):
        assert await passes(gate, line) is expected


async def test_rights_hold_at_one_host_end_with_the_call_and_yield_to_reads_only(gate):
    async with calling(gate, "remove"):
        assert not await passes(gate, "DELETE /issues/7", "other.example")
    assert not await passes(gate, "DELETE /issues/7")
    async with calling(gate, "remove", reads_only=True):
        assert not await passes(gate, "DELETE /issues/7")


async def test_a_reader_and_a_writer_take_turns_but_readers_do_not(gate):
    writer = calling(gate, "remove", {"issue": "7"})
    async with calling(gate, "topic"), calling(gate, "other") as second_reader:
        writer_started = await writer.__aenter__()
        assert second_reader.is_set() and not writer_started.is_set()
        assert not await passes(gate, "DELETE /issues/7")
    await writer_started.wait()
    assert await passes(gate, "DELETE /issues/7")
    await writer.__aexit__(None, None, None)


async def test_side_by_side_a_write_must_agree_with_the_writer_s_arguments(gate, monkeypatch):
    monkeypatch.setattr(calls, "TURN_WAIT_S", 0)
    async with calling(gate, "remove", {"issue": "7"}), calling(gate, "topic") as reader_started:
        await reader_started.wait()
        assert await passes(gate, "DELETE /issues/7") and not await passes(gate, "DELETE /issues/8")


async def test_rights_outlast_the_reply_for_an_mcp_task_and_for_what_the_audit_saw_late(gate):
    async with calling(gate, "remove", result={"task": {"taskId": "t", "status": "working"}}):
        pass
    assert await passes(gate, "DELETE /issues/7")
    gate.calls.on_task_state({"taskId": "t", "status": "completed"})
    async with calling(gate, "queue"):
        pass
    assert await passes(gate, "POST /mails") and not await passes(gate, "DELETE /issues/7")


@given(
    st.lists(st.sampled_from([KEY, KEY[:9], KEY.encode().hex(), b64encode(KEY.encode()).decode(), "f", " "])), st.data()
)
def test_a_stream_is_redacted_alike_wherever_it_is_cut(parts, data):
    redaction, whole = Redaction({KEY: "d" * len(KEY)}), "".join(parts).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    redactor = StreamRedactor(redaction)
    pieces = [redactor.feed(whole[start:end]) for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    redacted = b"".join([*pieces, redactor.feed(b"", is_last=True)])
    assert redacted == redaction.apply(whole) and len(redacted) == len(whole) and KEY.encode() not in redacted


def test_a_password_that_is_a_word_is_left_in_the_user_s_data():
    assert Redaction({"postgres": "xxxxxxxx"}).apply(b"the postgres team") == b"the postgres team"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (("Authorization", "AWS4-HMAC-SHA256 Credential=a, Signature=b"), True),
        (("Authorization", 'OAuth oauth_token="a", oauth_signature="b"'), True),
        (("CB-ACCESS-SIGN", "a"), True),
        (("Authorization", "Bearer a"), False),
        (("X-Design", "a"), False),
    ],
)
def test_a_signed_request_is_recognised(header, expected):
    assert is_signed(HttpRequest(method="GET", host=HOST, target="/", headers=(header,))) is expected


def test_dropping_reads_only_loosens_a_policy():
    limited, plain = (PolicyRule(effect="allow", tools=("s/*",), reads_only=each) for each in (True, False))
    assert find_loosenings(Policy(rules=(limited,)), Policy(rules=(plain,)))
    assert find_loosenings(Policy(rules=(limited, plain)), Policy(rules=(plain,)))
    assert not find_loosenings(Policy(rules=(plain,)), Policy(rules=(limited,)))
