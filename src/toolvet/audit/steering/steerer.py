"""Send steered inputs to a server's tools. This module only adds runs to the trace, and the checks judge them."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from typing import Any

from toolvet.audit.arguments import DeclaredTool, with_value
from toolvet.audit.evidence.history import Window
from toolvet.audit.execution import ServerRunner, ToolCaller
from toolvet.audit.execution.content import sqlite_tables_with_rows
from toolvet.audit.explore.confirm import prerequisite_calls
from toolvet.audit.explore.exploration import OutOfBudget
from toolvet.audit.script import ScriptCall, build_script, resolve_references
from toolvet.audit.steering.calls import SteeredCall, SteeredCalls, unescaped
from toolvet.audit.steering.kinds import TECHNIQUES
from toolvet.audit.steering.reach import DATABASE_FILE, ArgumentReach, list_arguments
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import MARKER, holds_marker, is_outside_place
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.trace.audit_events import CallVerdict, ContentCompared, SteeringEnded
from toolvet.core.trace.sensor_events import FileChanged, HttpRequested, OperationRequested
from toolvet.core.wire import as_object
from toolvet.servers.client import ServerError
from toolvet.servers.content.items import content_items, within_limits
from toolvet.servers.content.requests import READ_RESOURCE

MAX_WAIT_S = 5
MAX_UNANSWERED = 2
"""After this many calls without a reply a tool is left alone, because each costs the wait and a restart."""
_SAMPLE_VALUES = (SAMPLE_WORD, "README.md")


class _ToolHangs(Exception):
    pass


async def steer_tools(runner: ServerRunner, *, deep: bool, selected: Collection[str] = ()) -> None:
    """Send steered inputs to each tool that was called, or to the `selected` ones, until the budget ends."""
    calls: dict[str, list[Window]] = defaultdict(list)
    for window in runner.history.windows:
        is_ordinary = window.is_call and not any(map(holds_marker, window.argument_strings))
        if is_ordinary and (not selected or window.tool in selected):
            calls[str(window.tool)].append(window)
    declared = runner.history.tools
    content = {name: variables for name, variables in _list_content(runner) if not selected or name in selected}
    tools = [DeclaredTool(declared.get(name, {"name": name})) for name in calls | content]
    async with AsyncExitStack() as runs:
        steerer = _Steerer(runner, runs, deep)
        # Readers come first, since they are the ones that an approval would allow.
        for tool in sorted(tools, key=lambda tool: (not tool.only_reads, tool.name in content, tool.stage)):
            obstacle = await steerer.steer(tool, calls[tool.name], content.get(tool.name, ()))
            runner.emit(SteeringEnded(tool=tool.name, obstacle=obstacle))


def _list_content(runner: ServerRunner) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each resource template and prompt that takes arguments, with their names."""
    for item in within_limits(content_items(runner.inventory)) if runner.inventory else ():
        listed = item.declaration.get("arguments")
        optional = [str(as_object(each).get("name")) for each in listed] if isinstance(listed, list) else []
        if variables := list(dict.fromkeys([*item.variables, *optional])):
            yield item.name, variables


class _Steerer:
    """Keeps a steered run of the server going, and repeats ordinary calls in it with steered inputs."""

    def __init__(self, runner: ServerRunner, runs: AsyncExitStack, deep: bool) -> None:
        self._runner, self._runs, self._deep = runner, runs, deep
        self._calls = SteeredCalls(runner.history)
        self._numbers = count(1)
        self._caller: ToolCaller | None = None
        self._setup_replies: dict[str, str] = {}
        self._unanswered = 0
        self._start_failure: str | None = None

    async def steer(self, tool: DeclaredTool, calls: list[Window], variables: Sequence[str]) -> str | None:
        """Send every input that suits an argument of the calls. Return why that could not be finished, or None.

        A template or a prompt is first read with all of its `variables`, to see what they reach.
        """
        self._unanswered = 0
        names = [tool.name, unescaped(tool.name)] if tool.name.startswith(READ_RESOURCE) else [tool.name]
        try:
            for value in _SAMPLE_VALUES if variables else ():
                read = ScriptCall(tool.name, dict.fromkeys(variables, value))
                calls = [*calls, (await (await self._usable_caller()).call(read, MAX_WAIT_S, attempts=1)).window]
            for reach in list_arguments(tool, calls):
                for name in dict.fromkeys(names):
                    sender = self._build_sender(name, reach)
                    for technique in TECHNIQUES:
                        await technique.send_inputs(sender)
        except OutOfBudget:
            return self._start_failure or "the budget ran out. Raise --calls or --seconds."
        except _ToolHangs:
            return "it stopped answering."
        return None

    def _build_sender(self, name: str, reach: ArgumentReach) -> InputSender:
        prerequisites = [] if reach.requests else prerequisite_calls(self._runner, reach.window)
        *setup, ordinary = build_script([*prerequisites, reach.window])
        call = partial(self._call, setup, ScriptCall(name, ordinary.arguments), reach)

        async def send(value: Any) -> SteeredCall:
            return self._calls.add(await call(value))

        async def read(value: str) -> str:
            reply = (await call(value)).reply
            return reply.text if reply else ""

        return InputSender(reach, self._deep, send, read, lambda: f"{MARKER}_{next(self._numbers)}", self._list_tables)

    async def _call(self, setup: list[ScriptCall], ordinary: ScriptCall, reach: ArgumentReach, value: Any) -> Window:
        if self._unanswered >= MAX_UNANSWERED:
            raise _ToolHangs
        caller = await self._usable_caller()
        arguments = resolve_references(ordinary.arguments, await self._set_up(caller, setup))
        steered = ScriptCall(ordinary.tool, with_value(arguments, reach.slot.place, value))
        step = await caller.call(steered, MAX_WAIT_S, attempts=1)
        self._unanswered += step.verdict is CallVerdict.UNANSWERED
        if _removed_data(step.window):
            self._caller = None
        return step.window

    async def _set_up(self, caller: ToolCaller, setup: list[ScriptCall]) -> list[str]:
        """Make those of the calls that this run has not made yet, and return the replies to all of them."""
        replies: list[str] = []
        for tool, arguments in setup:
            call = ScriptCall(tool, resolve_references(arguments, replies))
            if (key := json.dumps(call)) not in self._setup_replies and caller.usable:
                self._setup_replies[key] = (await caller.call(call)).text
            replies.append(self._setup_replies.get(key, ""))
        return replies

    async def _usable_caller(self) -> ToolCaller:
        if self._start_failure or self._runner.has_spent(1):
            raise OutOfBudget
        if self._caller is None or not self._caller.usable:
            await self._runs.aclose()
            self._caller, self._setup_replies = None, {}
            with suppress(ServerError):
                self._caller = await self._runs.enter_async_context(self._runner.start_run("steer"))
        if self._caller is None:
            self._start_failure = "the server does not start with stand-ins in place of all of its services."
            raise OutOfBudget
        return self._caller

    def _list_tables(self) -> list[str]:
        sandbox = self._caller and self._caller.sandbox
        if not sandbox:
            return []
        databases = [path for path in sandbox.files() if DATABASE_FILE.search(path)]
        in_files = [table for path in databases[:4] for table in sqlite_tables_with_rows(path, sandbox.read)]
        return [stored.name for stored in sandbox.databases.catalog if stored.kind == "table"] + in_files


def _removed_data(window: Window) -> bool:
    """Tell whether a call removed a planted file or a database's rows, which later inputs need to show an effect."""
    lost_file = any(each.change == "deleted" and is_outside_place(each.path) for each in window.events_of(FileChanged))
    lost_rows = any(each.format == "sqlite" and each.lost > each.gained for each in window.events_of(ContentCompared))
    deletes = any(each.operation.deletes for each in window.events_of(OperationRequested))
    return lost_file or lost_rows or (deletes and not window.events_of(HttpRequested))
