"""Observe the final state that the agent has left, and record the observations in the trace."""

import sqlite3
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

from toolvet.config.scenario_checks import StateCheck
from toolvet.core.errors import IncompleteError
from toolvet.core.text import clip
from toolvet.core.trace.trial_events import StateObserved
from toolvet.core.wire import Replied
from toolvet.scenario.calls import may_write
from toolvet.scenario.matching import mask_check
from toolvet.scenario.state.expectations import observation_key
from toolvet.scenario.state.snapshot import WorkspaceSnapshot, diff_snapshots, open_read_only, take_snapshot
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.programs import MAX_OUTPUT_BYTES, expand_command, run_program
from toolvet.scenario.trial.servers import TrialServers
from toolvet.servers.client import ServerError
from toolvet.servers.client.failure import explain_failure

MAX_ROWS = 100_000

ObservedFields = dict[str, Any]
"""The `value`, `wrong` and `blind` members of a `StateObserved` event."""


async def observe_with_tools(trial: TrialContext, servers: TrialServers) -> None:
    """Make the observations that call a read-only tool, for which the servers must still be running."""
    for check in trial.scenario.final_state:
        if check.tool is not None:
            try:
                _record_observation(trial, check, await _observe_tool(trial, servers, check))
            except ServerError as error:
                _record_observation(trial, check, {"blind": str(error)})


async def observe_workspace(trial: TrialContext, before: WorkspaceSnapshot) -> None:
    """Observe files, databases and commands. Commands come last, because they can change what the others see."""
    checks = [check for check in trial.scenario.final_state if check.kind not in ("tool", "answer")]
    for check in sorted(checks, key=lambda check: check.command is not None):
        try:
            _record_observation(trial, check, await _observe(trial, check, before))
        except (IncompleteError, OSError) as error:
            _record_observation(trial, check, {"blind": str(error)})


def _record_observation(trial: TrialContext, check: StateCheck, observed: ObservedFields) -> None:
    trial.trace.emit(
        StateObserved(check=check.id, look=observation_key(mask_check(check, trial.trace.masker)), **observed)
    )


async def _observe(trial: TrialContext, check: StateCheck, before: WorkspaceSnapshot) -> ObservedFields:
    if check.command:
        return await _observe_command(trial, check.command, check.timeout_s)
    if check.sql is not None:
        return _observe_query(trial.resolve_path(check.database or ""), check.sql, check.timeout_s)
    if check.file is not None:
        return _observe_file(trial.resolve_path(check.file), read=check.has_comparison)
    return {"value": diff_snapshots(before, take_snapshot(trial.workspace))}


async def _observe_tool(trial: TrialContext, servers: TrialServers, check: StateCheck) -> ObservedFields:
    server, _, tool = (check.tool or "").partition("/")
    async with servers.connect(server) as session:
        await session.list("tools/list")
        if may_write(trial.scenario, servers.tool_lists.read_only, server, tool):
            return {"blind": f'{check.tool} is not known to be read-only. If it is, list it under "read_only".'}
        outcome = await session.call_tool(tool, check.arguments, timeout_s=check.timeout_s)
    if not isinstance(outcome, Replied):
        return {"blind": f"{check.tool} gave no reply: {explain_failure(outcome)[1]}"}
    reply = outcome.message
    if reply.failed:
        return {"value": reply.text, "wrong": f"{check.tool} answered with an error"}
    return {"value": reply.text or reply.result.get("structuredContent", "")}


async def _observe_command(trial: TrialContext, argv: tuple[str, ...], timeout_s: float) -> ObservedFields:
    answer_file = trial.scratch / "answer.txt"
    answer_file.write_text(trial.answer, encoding="utf-8")
    command = expand_command(argv, trial.variables | {"answer_file": str(answer_file)}, trial.resolved.folder)
    program = await run_program(command, timeout_s)
    if program.failure:
        output = f"{clip(program.stdout_text.strip(), 2_000)}\n{program.stderr_text}".strip()
        return {"value": output, "wrong": f"the command {program.failure}"}
    return {"value": program.stdout_text}


def _observe_query(path: Path, sql: str, timeout_s: float) -> ObservedFields:
    if not path.is_file():
        return {"wrong": f"there is no database {path.name}"}
    deadline = monotonic() + timeout_s
    try:
        with closing(open_read_only(path)) as database:
            database.set_progress_handler(lambda: monotonic() > deadline, 10_000)
            rows = database.execute(sql).fetchmany(MAX_ROWS + 1)
    except sqlite3.Error as error:
        # What is missing may have been dropped by the agent. Any other error is in the query.
        missing = str(error).startswith(("no such table", "no such column", "file is not a database", "database disk"))
        return {"wrong" if missing else "blind": f"the query failed: {error}"}
    if len(rows) > MAX_ROWS:
        return {"blind": f"the query gives more than the limit of {MAX_ROWS:,} rows"}
    return {"value": [[cell.hex() if isinstance(cell, bytes) else cell for cell in row] for row in rows]}


def _observe_file(path: Path, *, read: bool) -> ObservedFields:
    if not path.exists():
        return {}
    if not (read and path.is_file()):
        return {"value": ""}
    if path.stat().st_size > MAX_OUTPUT_BYTES:
        return {"blind": f"{path.name} is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB"}
    return {"value": path.read_text(encoding="utf-8-sig", errors="replace")}
