"""Wait for something with a time limit, without losing a cancellation."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def wait_for(awaitable: Awaitable[T], timeout_s: float | None) -> T:
    """Do what `asyncio.wait_for` does, but always pass on a cancellation.

    Python 3.11 drops one that arrives just as the result does. A command would then ignore Ctrl-C or SIGTERM.
    """
    task = asyncio.current_task()
    assert task
    earlier_cancellations = task.cancelling()
    result = await asyncio.wait_for(awaitable, timeout_s)
    if task.cancelling() > earlier_cancellations:
        raise asyncio.CancelledError
    return result
