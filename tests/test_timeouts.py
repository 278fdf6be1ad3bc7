import asyncio

import pytest

from tests.support import ROOT
from toolvet.core.timeouts import wait_for


async def test_a_cancellation_that_arrives_with_the_result_is_not_lost():
    result = asyncio.get_running_loop().create_future()
    waiting = asyncio.create_task(wait_for(result, 60))
    await asyncio.sleep(0)
    result.set_result("done")
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting


async def test_a_task_can_still_wait_while_it_cleans_up_after_a_cancellation():
    cleaned = []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(await wait_for(asyncio.sleep(0, "done"), 60))

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert cleaned == ["done"] and task.cancelled()


def test_the_source_uses_no_other_wait_for():
    users = [path.name for path in (ROOT / "src").rglob("*.py") if "asyncio.wait_for(" in path.read_text()]
    assert users == ["timeouts.py"]
