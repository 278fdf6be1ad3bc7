"""`--chaos` injects common faults into a share of the calls, and its seed decides which."""

import asyncio
from collections import Counter

import pytest

from tests.support import TOOLVET, entry, scripted_server, toolvet, write_config
from toolvet import Project
from toolvet.core.trace import FaultInjected
from toolvet.core.wire import Context, Message, Replied
from toolvet.proxy.faults import FaultInjector
from toolvet.proxy.faults.chaos import WEIGHTS

CALLS = 400
DATA = {"items": [1, 2, 3, 4]}


async def inject(rate, seed, headers=None):
    """Make many calls at once. Return the fault that each got, and how often the server ran each."""
    faults, runs = {}, Counter()
    [stage] = FaultInjector([], seed=seed, chaos=rate).stages("s", None)

    async def server(request, context):
        runs[request.id] += 1
        return Replied(request.reply({"content": [{"type": "text", "text": str(DATA)}], "structuredContent": DATA}))

    def record(event):
        if isinstance(event, FaultInjected):
            faults[int(event.call)] = event.kind

    def call(number):
        context = Context(server="s", session="1", call=str(number), headers=headers, emit=record)
        return asyncio.ensure_future(stage(Message.request(number, "tools/call", {"name": "t"}), context, server))

    _, waiting = await asyncio.wait([call(number) for number in range(CALLS)], timeout=0.05)
    for task in waiting:  # These are delayed, or never answered.
        task.cancel()
    await asyncio.gather(*waiting, return_exceptions=True)
    return faults, runs


async def test_the_rate_is_the_share_and_the_seed_decides_the_calls():
    faults, _ = await inject(0.25, seed=1)
    assert 0.15 * CALLS < len(faults) < 0.35 * CALLS
    assert faults == (await inject(0.25, seed=1))[0] != (await inject(0.25, seed=2))[0]


@pytest.mark.parametrize(("headers", "left_out"), [({}, set()), (None, {"http_error"})])
async def test_every_kind_that_suits_the_transport_occurs_and_no_call_runs_twice(headers, left_out):
    faults, runs = await inject(1, seed=0, headers=headers)
    assert set(faults.values()) == WEIGHTS.keys() - left_out
    assert max(runs.values()) == 1


def test_the_flag_reaches_the_proxy_and_the_seed_is_printed(tmp_path):
    config = write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, "@tool()\ndef t(): return 'ok'"))})
    seed = next(seed for seed in range(50) if asyncio.run(inject(1, seed))[0].get(0) == "tool_error")
    with Project(command=[*TOOLVET, "proxy", "-c", str(config), "--chaos", "1", "--seed", str(seed)]).connect() as s:
        assert s.call("t").is_error
    assert "--seed 7" in toolvet("proxy", "--chaos", 0.1, "--seed", 7, cwd=tmp_path).err
    assert {toolvet("proxy", "--chaos", rate, cwd=tmp_path).code for rate in ("1.5", "nan")} == {2}
