"""Observe the final state that the agent has left, and record the observations in the trace."""

import sqlite3
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

from toolvet.client import ServerError
from toolvet.client.failure import explain
from toolvet.config.scenario_checks import StateCheck
from toolvet.errors import IncompleteError
from toolvet.scenario.calls import may_write
from toolvet.scenario.matching import as_masked
from toolvet.scenario.state.expectations import look_of
from toolvet.scenario.state.snapshot import Snapshot, changes, open_read_only, snapshot
from toolvet.scenario.trial.programs import MAX_OUTPUT_BYTES, command_of, run_to_end
from toolvet.scenario.trial.scene import Scene
from toolvet.scenario.trial.servers import TrialServers
from toolvet.text import clip
from toolvet.trace.trial_events import StateObserved
from toolvet.wire import Replied

MAX_ROWS = 100_000

Seen = dict[str, Any]
"""The `value`, `wrong` and `blind` members of a `StateObserved` event."""


async def through_tools(scene: Scene, servers: TrialServers) -> None:
    """Make the observations that call a read-only tool, for which the servers must still be running."""
    for check in scene.scenario.final_state:
        if check.tool is not None:
            try:
                _record(scene, check, await _call(scene, servers, check))
            except ServerError as error:
                _record(scene, check, {"blind": str(error)})


async def at_the_workspace(scene: Scene, before: Snapshot) -> None:
    """Observe files, databases and commands. Commands come last, because they can change what the others see."""
    checks = [check for check in scene.scenario.final_state if check.kind not in ("tool", "answer")]
    for check in sorted(checks, key=lambda check: check.command is not None):
        try:
            _record(scene, check, await _look(scene, check, before))
        except (IncompleteError, OSError) as error:
            _record(scene, check, {"blind": str(error)})


def _record(scene: Scene, check: StateCheck, seen: Seen) -> None:
    scene.trace.emit(StateObserved(check=check.id, look=look_of(as_masked(check, scene.trace.masker)), **seen))


async def _look(scene: Scene, check: StateCheck, before: Snapshot) -> Seen:
    if check.command:
        return await _command(scene, check.command, check.timeout_s)
    if check.sql is not None:
        return _query(scene.path(check.database or ""), check.sql, check.timeout_s)
    if check.file is not None:
        return _file(scene.path(check.file), read=check.compares)
    return {"value": changes(before, snapshot(scene.workspace))}


async def _call(scene: Scene, servers: TrialServers, check: StateCheck) -> Seen:
    server, _, tool = (check.tool or "").partition("/")
    async with servers.connect(server) as session:
        await session.list("tools/list")
        if may_write(scene.scenario, servers.offers.read_only, server, tool):
            return {"blind": f'{check.tool} is not known to be read-only. If it is, list it under "read_only".'}
        outcome = await session.call_tool(tool, check.arguments, timeout_s=check.timeout_s)
    if not isinstance(outcome, Replied):
        return {"blind": f"{check.tool} gave no reply: {explain(outcome)[1]}"}
    reply = outcome.message
    if reply.failed:
        return {"value": reply.text, "wrong": f"{check.tool} answered with an error"}
    return {"value": reply.text or reply.result.get("structuredContent", "")}


async def _command(scene: Scene, words: tuple[str, ...], timeout_s: float) -> Seen:
    answer_file = scene.scratch / "answer.txt"
    answer_file.write_text(scene.answer, encoding="utf-8")
    command = command_of(words, scene.variables | {"answer_file": str(answer_file)}, scene.setting.folder)
    program = await run_to_end(command, timeout_s)
    if program.failure:
        said = f"{clip(program.out.strip(), 2_000)}\n{program.err}".strip()
        return {"value": said, "wrong": f"the command {program.failure}"}
    return {"value": program.out}


def _query(path: Path, sql: str, timeout_s: float) -> Seen:
    if not path.is_file():
        return {"wrong": f"there is no database {path.name}"}
    deadline = monotonic() + timeout_s
    try:
        with closing(open_read_only(path)) as database:
            database.set_progress_handler(lambda: monotonic() > deadline, 10_000)
            rows = database.execute(sql).fetchmany(MAX_ROWS + 1)
    except sqlite3.Error as error:
        # What is missing may have been dropped by the agent. Any other error is in the query.
        gone = str(error).startswith(("no such table", "no such column", "file is not a database", "database disk"))
        return {"wrong" if gone else "blind": f"the query failed: {error}"}
    if len(rows) > MAX_ROWS:
        return {"blind": f"the query gives more than the limit of {MAX_ROWS:,} rows"}
    return {"value": [[cell.hex() if isinstance(cell, bytes) else cell for cell in row] for row in rows]}


def _file(path: Path, *, read: bool) -> Seen:
    if not path.exists():
        return {}
    if not (read and path.is_file()):
        return {"value": ""}
    if path.stat().st_size > MAX_OUTPUT_BYTES:
        return {"blind": f"{path.name} is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB"}
    return {"value": path.read_text(encoding="utf-8-sig", errors="replace")}
