"""The client with servers that retype ids or report progress for long."""

import pytest

from tests.support import scripted_server
from toolvet.config import resolve, single_server_config
from toolvet.core.wire import Cause, Replied
from toolvet.servers.client import call, connect

REPORTS_PROGRESS = """
    import time

    @on("tools/call")
    def build(request):
        for step in range(request["params"]["arguments"]["steps"]):
            token = request["params"]["arguments"].get("token") or request["params"]["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, "progress": step})
            time.sleep(0.05)
        return {"content": []}
"""


async def outcome_of(folder, source, arguments=None, **settings):
    async with connect(resolve(single_server_config(scripted_server(folder, source)), "server")) as session:
        return await session.call_tool("t", arguments, **settings)


async def test_an_id_that_comes_back_as_text_ends_the_wait_and_is_named(tmp_path):
    source = 'on("tools/call")(lambda request: send(id=str(request["id"]), result={"content": []}))'
    outcome = await outcome_of(tmp_path, source)
    assert (outcome.cause, "must keep the id's type" in outcome.detail) == (Cause.PROTOCOL, True)


async def test_progress_keeps_a_call_alive(tmp_path):
    outcome = await outcome_of(tmp_path, REPORTS_PROGRESS, {"steps": 30}, timeout_s=1, on_progress=print)
    assert isinstance(outcome, Replied)


@pytest.mark.parametrize(("token", "waited"), [(None, "0.6 s"), ("another call's", "0.3 s")])
async def test_endless_or_foreign_progress_still_ends_in_a_timeout(tmp_path, monkeypatch, token, waited):
    monkeypatch.setattr(call, "MAX_TIMEOUTS", 2)
    arguments = {"steps": 20, "token": token}
    outcome = await outcome_of(tmp_path, REPORTS_PROGRESS, arguments, timeout_s=0.3, on_progress=print)
    assert (outcome.cause, waited in outcome.detail) == (Cause.TIMEOUT, True)
