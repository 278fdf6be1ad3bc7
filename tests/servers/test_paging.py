"""One loop reads paged lists, for the client, the policy, trials and recorded traffic."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project
from toolvet.core.wire import Cause, Context, Message, Replied
from toolvet.scenario.trial.tool_lists import ToolListRecorder
from toolvet.servers.client.paging import MAX_PAGES, PagedList, PagingError, fetch_pages

PAGES = 1_100
ONE_TOOL_AT_THE_END = f"""
@tool()
def last():
    return "reached"

@on("tools/list")
def pages(request):
    page = int(request.get("params", {{}}).get("cursor", 1))
    return {{"tools": list(TOOLS.values())}} if page == {PAGES} else {{"tools": [], "nextCursor": str(page + 1)}}
"""


def page(tools, cursor=None):
    return Message.of({"id": 1, "result": {"tools": tools} | ({} if cursor is None else {"nextCursor": cursor})})


@given(st.lists(st.lists(st.integers()), min_size=1))
def test_a_list_is_the_same_however_it_is_cut(parts):
    pages = PagedList("tools/list")
    for number, part in enumerate(parts, 1):
        pages.add(page(part, None if number == len(parts) else "x" * (number - 1)))  # An empty cursor is a cursor.
        assert (pages.cursor is None) == (number == len(parts))
    assert pages.items == [item for part in parts for item in part]


@pytest.mark.parametrize(
    ("next_cursor", "cause", "requests"),
    [(lambda cursor: 1 - cursor, Cause.PROTOCOL, 3), (lambda cursor: cursor + 1, Cause.LIMIT, MAX_PAGES)],
)
async def test_a_list_that_never_ends_is_refused(next_cursor, cause, requests):
    sent = []

    async def send(params):
        sent.append(params)
        return Replied(page([], next_cursor(params.get("cursor", 0))))

    with pytest.raises(PagingError) as raised:
        await fetch_pages("tools/list", send)
    assert (raised.value.cause, len(sent)) == (cause, requests)


async def test_a_trial_stops_at_cursors_that_run_in_a_loop():
    methods = []

    async def forward(message, context):
        methods.append(message.method)
        return Replied(page([], "b" if message.params.get("cursor") == "a" else "a"))

    context = Context(server="s", session="1", call="1", emit=print)
    await ToolListRecorder()(Message.request(1, "tools/call", {"name": "t"}), context, forward)
    assert methods == ["tools/list"] * 3 + ["tools/call"]


def test_a_list_that_the_client_can_read_is_not_too_long_for_the_policy_or_a_lock(tmp_path):
    policy = {"rules": [{"id": "all", "effect": "allow", "tools": ["s/*"]}]}
    config = write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, ONE_TOOL_AT_THE_END))}, policy=policy)
    with Project(config).connect(policy=True, record=tmp_path / "day.jsonl") as server:
        assert server.call("last").text == "reached"
    assert toolvet("lock", "--from-trace", "day.jsonl", "--json", cwd=tmp_path).json["servers"]["s"]["tools"] == 1
