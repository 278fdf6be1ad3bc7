"""Run one operation on many servers concurrently."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from toolvet.config import Config, resolve
from toolvet.contract.check.observation import Progress
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.servers.probes import require_variables

T = TypeVar("T")

MAX_LOCAL_SERVERS = 16
"""How many local servers run at a time. More would slow each other past their timeouts. Remote ones have no limit."""


def require_settings(config: Config, name: str) -> None:
    """Raise `UsageError` if a server, its variants or its probes need a variable that is not set. Nothing starts."""
    for variant in (None, *config.server(name).variants):
        resolve(config, name, variant=variant)
    require_variables(config, name)


async def run_on_servers(
    config: Config,
    names: Sequence[str],
    work: Callable[[str, Progress], Awaitable[T]],
    on_mistake: Callable[[str, UsageError], T],
    progress: Progress,
) -> list[T]:
    """Run `work` for each named server concurrently, and return the results in the order of `names`.

    A mistake in one server's settings does not stop the others: `on_mistake` makes that server's result. If it is the
    only server, the mistake is raised.
    """
    is_local = {name: config.server(name).command is not None for name in names}
    local_slots, done = asyncio.Semaphore(MAX_LOCAL_SERVERS), 0

    async def run_one(name: str) -> T:
        nonlocal done
        try:
            require_settings(config, name)
            async with local_slots if is_local[name] else nullcontext():
                result = await work(name, lambda text: progress(f"[{done}/{len(names)}] {text}"))
        except UsageError as error:
            if len(names) == 1:
                raise
            result = on_mistake(name, error)
        done += 1
        return result

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_one(name)) for name in names]
    except* ToolvetError as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
