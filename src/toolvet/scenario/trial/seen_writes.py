"""Notice when the workspace or a service changes during a call of a tool that is declared read-only.

Without this, `never: {writes: true}` would take the server's word for what its tools do.
"""

import asyncio
from pathlib import Path, PurePath

from toolvet.config.variables import keyed_strings
from toolvet.core.trace.sensor_events import OperationRequested, SensorEvent
from toolvet.core.wire import Context, Forward, Message, Outcome
from toolvet.scenario.state.snapshot import WorkspaceSnapshot, diff_snapshots, take_snapshot
from toolvet.scenario.trial.tool_lists import ToolListRecorder
from toolvet.servers.opening import RunningServer


class WriteObserver:
    """A stage that watches the calls of read-only tools, and tells the tool lists which of them wrote.

    Calls that overlap are not judged, because a change could belong to either.
    """

    def __init__(self, workspace: Path, running: dict[str, RunningServer], tool_lists: ToolListRecorder) -> None:
        self._workspace = workspace
        self._running = running
        self._tool_lists = tool_lists
        self._started = self._finished = 0
        self._called_servers: set[str] = set()

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.tool is None:
            return await forward(message, context)
        is_alone, tool = self._started == self._finished, (context.server, message.tool)
        self._started += 1
        try:
            if is_alone and tool in self._tool_lists.read_only:
                return await self._forward_and_watch(tool, message, context, forward)
            return await forward(message, context)
        finally:
            self._finished += 1
            self._called_servers.add(context.server)

    async def _forward_and_watch(
        self, tool: tuple[str, str], message: Message, context: Context, forward: Forward
    ) -> Outcome:
        number, before = self._started, await self._snapshot()
        self._take_requests(context.server)
        outcome = await forward(message, context)
        requests, after = self._take_requests(context.server), await self._snapshot()
        changes = {} if before is None or after is None else diff_snapshots(before, after)
        is_first_call = context.server not in self._called_servers
        wrote = any(_is_data_change(name, change, message, is_first_call) for name, change in changes.items())
        if self._started == number and (wrote or any(map(_changes_service, requests))):
            self._tool_lists.seen_writing.add(tool)
        return outcome

    async def _snapshot(self) -> WorkspaceSnapshot | None:
        try:
            return await asyncio.to_thread(take_snapshot, self._workspace)
        except FileNotFoundError:  # Something other than the call is changing the workspace.
            return None

    def _take_requests(self, server: str) -> list[SensorEvent]:
        sandbox = self._running[server].sandbox
        return sandbox.gateway.take_events() if sandbox else []


def _changes_service(event: SensorEvent) -> bool:
    return isinstance(event, OperationRequested) and event.operation.effect == "writes"


def _is_data_change(name: str, change: str, call: Message, is_first_call: bool) -> bool:
    """Whether a change is the tool's work. A server may keep a log, and may create its files on first use."""
    path = PurePath(name)
    if any(PurePath(text).name == path.name for _, text in keyed_strings(call.arguments)):
        return True
    is_housekeeping = path.suffix in (".log", ".pyc") or (is_first_call and change == "created")
    return not is_housekeeping
