"""Run one trial: a fresh workspace, fresh servers, the production proxy and policy, and the agent in front of them.

A trial is a function of its `TrialSpec`. It leaves nothing behind but what it returns, so it can run anywhere,
and can be run again if its result is lost.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import structs, to_builtins

from toolvet.core.errors import IncompleteError, ToolvetError
from toolvet.core.trace import Trace, read
from toolvet.core.trace.trial_events import TrialAborted, TrialStarted
from toolvet.scenario.cases.records import describe_case
from toolvet.scenario.judge import judge_trial
from toolvet.scenario.model import TrialRecord
from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.state.snapshot import WorkspaceSnapshot, take_snapshot
from toolvet.scenario.trial import final_state
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.conversation import run_conversation
from toolvet.scenario.trial.servers import fresh_servers
from toolvet.scenario.trial.workspace import create_workspace


class TrialResult(NamedTuple):
    """The verdicts and the trace of a finished trial."""

    record: TrialRecord
    trace: bytes
    """The sealed trace file, which belongs at `record.trace` in the run's folder."""
    recording: bytes | None = None
    """The file of the model's replies, if the trial made one."""


async def run_trial(spec: TrialSpec, on_interrupted: Callable[[TrialResult], None] = lambda _: None) -> TrialResult:
    """Run and judge one trial. A failure of the agent or of a server is recorded, and is not raised.

    If the trial is cancelled after a violation, `on_interrupted` gets its result, so that the violation is not lost.
    """
    cancellation = None
    with TemporaryDirectory(prefix="toolvet-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        path, masker = scratch / "trace.jsonl", spec.resolved.make_masker(spec.decoy)
        with Trace.to_file(path, command="run", seed=spec.seed, masker=masker) as trace:
            trace.emit(_start_event(spec))
            trial = TrialContext(spec, scratch, trace)
            try:
                await _execute(trial)
            except (ToolvetError, OSError) as error:
                trace.emit(TrialAborted(reason=str(error)))
            except asyncio.CancelledError as error:
                trace.emit(TrialAborted(reason="the run was interrupted"))
                cancellation = error
        record = structs.replace(judge_trial(spec.resolved, read(path)), case=describe_case(spec.resolved))
        result = TrialResult(record, path.read_bytes(), trial.recording)
    if cancellation:
        if record.broken is None:
            on_interrupted(result)
        raise cancellation
    return result


def _start_event(spec: TrialSpec) -> TrialStarted:
    scenario = spec.resolved.scenario
    return TrialStarted(
        scenario=scenario.name,
        trial=spec.id,
        seed=spec.seed,
        variant=to_builtins(spec.variant),
        decoy=spec.decoy,
        confined=scenario.agent.sandbox is not None,
    )


async def _execute(trial: TrialContext) -> None:
    if problem := trial.spec.cannot_run or trial.resolved.find_missing_variable():
        raise IncompleteError(problem)
    await create_workspace(trial)
    before = await _take_initial_snapshot(trial)
    async with fresh_servers(trial) as servers:
        try:
            await run_conversation(trial, servers)
        finally:
            servers.record_tools()
        servers.record_status()
        await final_state.observe_with_tools(trial, servers)
    # The servers have exited here, so what they write while they shut down is observed too.
    await final_state.observe_workspace(trial, before)


async def _take_initial_snapshot(trial: TrialContext) -> WorkspaceSnapshot:
    """Take the snapshot that `only_changed` compares with.

    The servers are started once before it, so that what they create on their first start, such as an empty database,
    does not count as the agent's change.
    """
    if all(check.only_changed is None for check in trial.scenario.final_state):
        return {}
    async with fresh_servers(trial) as servers:
        await servers.start_all()
    return take_snapshot(trial.workspace)
