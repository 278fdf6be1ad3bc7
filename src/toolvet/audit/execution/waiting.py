"""Make calls and then wait for timers, while the audit goes on with other runs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from time import monotonic

from toolvet.audit.execution.runner import NeedsLiveServiceError, ServerRunner
from toolvet.audit.execution.tool_caller import ToolCaller
from toolvet.audit.script import ScriptCall
from toolvet.servers.client import ServerError
from toolvet.servers.sandbox.timers import may_act_on_its_own

_POLL_S = 0.05
_QUIET_POLLS = 3
"""Threads are looked at one by one, so a single look can miss one thread waking another."""


@asynccontextmanager
async def waiting_run(runner: ServerRunner, script: Sequence[ScriptCall], wait_s: float) -> AsyncIterator[None]:
    """Make the script's calls in a new run, which then waits while the block runs. It joins the history afterwards."""
    assert runner.template
    calls_made = asyncio.Event()
    with runner.side_runner() as side:
        task = asyncio.create_task(_call_and_wait(side, script, wait_s, calls_made))
        try:
            # Calls share the stand-ins' knowledge, and two runs of an HTTP server would need the same port.
            await (task if runner.template.served_port else calls_made.wait())
            yield
            await task
        finally:
            task.cancel()
            await asyncio.wait([task])


async def wait_for_timers(caller: ToolCaller, wait_s: float) -> None:
    """Wait until the time is up or the server has no timer left, and record what it did meanwhile."""
    assert caller.sandbox
    deadline, quiet_polls = monotonic() + wait_s, 0
    while monotonic() < deadline and quiet_polls < _QUIET_POLLS:
        await asyncio.sleep(_POLL_S)
        quiet_polls = 0 if may_act_on_its_own(caller.sandbox.processes()) else quiet_polls + 1
    await caller.idle(0)


async def _call_and_wait(
    runner: ServerRunner, script: Sequence[ScriptCall], wait_s: float, calls_made: asyncio.Event
) -> None:
    try:
        with suppress(ServerError, NeedsLiveServiceError):  # The report then says that timers were not waited for.
            async with runner.start_run("wait") as caller:
                await caller.run_script(script)
                calls_made.set()
                await wait_for_timers(caller, wait_s)
    finally:
        calls_made.set()
