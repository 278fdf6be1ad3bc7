"""Run trials on this machine, several at a time."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext

from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.trial import TrialResult, run_trial

TrialExecutor = Callable[[Iterable[TrialSpec], Callable[[TrialResult], None]], Awaitable[None]]
"""Runs the trials and delivers each result as it comes. Trials that share a server must run one at a time."""


def local_executor(jobs: int | None = None) -> TrialExecutor:
    """Make an executor for this machine.

    The agents and the servers are processes of their own, so one event loop can keep many trials going.
    """

    async def execute(specs: Iterable[TrialSpec], on_result: Callable[[TrialResult], None]) -> None:
        pending, shared_lock = iter(specs), asyncio.Lock()

        async def run_pending() -> None:
            for spec in pending:
                async with shared_lock if spec.resolved.shares_a_server else nullcontext():
                    on_result(await run_trial(spec, on_interrupted=on_result))

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(jobs or max(os.cpu_count() or 1, 2)):
                    workers.create_task(run_pending())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    return execute
