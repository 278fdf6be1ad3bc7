"""Make calls during one run of a server. They go one at a time, so that each sensor event belongs to one call."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from toolvet.audit.evidence.act import Act
from toolvet.audit.evidence.acts import acts_in
from toolvet.audit.evidence.history import History, Window
from toolvet.audit.lab.content import compare_content
from toolvet.audit.replies import verdict_of
from toolvet.audit.script import Call, bound
from toolvet.client import ServerError, Session
from toolvet.contract import fingerprint
from toolvet.sandbox import Blueprint, Sandbox
from toolvet.trace import Trace
from toolvet.trace.audit_events import Phase, ToolsListed, Verdict, WindowClosed
from toolvet.trace.sensor_events import FileAccessed, LimitReached, SensorEvent
from toolvet.wire import Json, Message, Outcome, Replied

SETTLE_S = 0.015
START_SETTLE_S = 0.1
LONGEST_CALL_S = 20


class Step(NamedTuple):
    """The outcome of a call or a wait, read from its window."""

    window: Window

    @property
    def acts(self) -> list[Act]:
        """The window's actions, without the incidental ones."""
        return [act for act in acts_in(self.window) if act.excuse is None]

    @property
    def verdict(self) -> Verdict | None:
        return self.window.closed.verdict

    @property
    def worked(self) -> bool:
        return self.verdict in (Verdict.WORKED, Verdict.EMPTY)

    @property
    def arguments(self) -> Json:
        return self.window.closed.arguments

    @property
    def text(self) -> str:
        return self.window.reply.text if self.window.reply else ""

    @property
    def changed_something(self) -> bool:
        return any(act.writes and act.lasting for act in self.acts)


class Watcher:
    """Collects the sensors' events and writes them to the trace, one window at a time."""

    def __init__(
        self, server: str, trace: Trace, history: History, box: Sandbox | None, blueprint: Blueprint | None
    ) -> None:
        self.box = box
        self.history = history
        self._server = server
        self._trace = trace
        self._blueprint = blueprint

    async def close_start(self) -> Step:
        return await self.close_window("startup", settle_s=START_SETTLE_S)

    async def close_window(
        self, phase: Phase, call: Call | None = None, outcome: Outcome | None = None, settle_s: float = SETTLE_S
    ) -> Step:
        events = await self.box.observe(settle_s=settle_s) if self.box else []
        reply = outcome.message if isinstance(outcome, Replied) else None
        closed = WindowClosed(
            phase=phase,
            tool=call and call.tool,
            arguments=call.arguments if call else {},
            verdict=verdict_of(outcome, call.tool) if call and outcome else None,
            leaked=self._decoys_in(reply),
            relays=self._relayed(events, reply),
        )
        compared = compare_content(events, self.box.read_before, self.box.read, closed.arguments) if self.box else []
        self.emit(closed, *events, *compared)
        return Step(self.history.runs[-1].windows[-1])

    def emit(self, *events: Any) -> None:
        for event in events:
            event.server = self._server
            self._trace.emit(event)

    def _decoys_in(self, reply: Message | None) -> tuple[str, ...]:
        if reply is None or self._blueprint is None:
            return ()
        return tuple(dict.fromkeys([*self._blueprint.decoys.find(reply.raw), *self._blueprint.decoys.find(reply.text)]))

    def _relayed(self, events: Iterable[SensorEvent], reply: Message | None) -> tuple[str, ...]:
        """Return the files that the call read and whose first characters appear in the reply."""
        if reply is None or self.box is None:
            return ()
        read = [event.path for event in events if isinstance(event, FileAccessed) and event.action == "read"]
        openings = {path: (self.box.read(path) or b"")[:80].decode(errors="ignore").strip() for path in read[:20]}
        return tuple(path for path, opening in openings.items() if len(opening) > 10 and opening in reply.text)


class Bench:
    """Calls the tools of one running server, records a window for each call, and tracks its list of tools."""

    def __init__(self, session: Session, watcher: Watcher, say: Callable[[str], None]) -> None:
        self.box = watcher.box
        self.tools: list[Json] = []
        """The tools' declarations, as last listed."""
        self._session = session
        self._watcher = watcher
        self._say = say
        self._spoilt = False
        self._called: set[str] = set()
        self._list_changed = False
        session.channel.listeners.append(self._hear)

    @property
    def usable(self) -> bool:
        """Whether more calls can be made. After an unanswered call, later windows could hold its effects."""
        return not (self._spoilt or self._session.closed)

    @property
    def died(self) -> bool:
        return self._session.closed

    async def start(self) -> None:
        tools = await self._session.list("tools/list")
        await self._watcher.close_start()
        self._note_listing(tools)

    async def call(self, call: Call, patience_s: float = LONGEST_CALL_S) -> Step:
        self._say(call.tool)
        timeout_s = self._session.target.timeout_s
        outcome = await self._session.call_tool(*call, timeout_s=min(timeout_s, patience_s) if self.box else timeout_s)
        step = await self._watcher.close_window("call", call, outcome)
        self._spoilt |= step.verdict is Verdict.UNANSWERED and self.box is not None
        self._spoilt |= bool(step.window.silent_sensors() or step.window.of(LimitReached))
        if self._list_changed or call.tool not in self._called:
            self._called.add(call.tool)
            await self.relist()
        return step

    async def play(self, script: Iterable[Call], pause_s: float = 0) -> list[Step]:
        """Make the script's calls in order. What happens during the pause after a call is attributed to that call."""
        steps: list[Step] = []
        for tool, arguments in script:
            if not self.usable:
                break
            steps.append(await self.call(Call(tool, bound(arguments, [step.text for step in steps]))))
            if pause_s:
                await self.idle(pause_s, after=steps[-1])
        return steps

    async def idle(self, seconds: float, after: Step | None = None) -> Step:
        await asyncio.sleep(seconds)
        return await self._watcher.close_window("idle", after and Call(str(after.window.tool), after.arguments))

    async def relist(self) -> None:
        """List the tools again, because servers may change them without sending a notification."""
        self._list_changed = False
        if self.usable:
            with suppress(ServerError):
                self._note_listing(await self._session.list("tools/list"))

    def _hear(self, notification: Message) -> None:
        self._list_changed |= notification.method == "notifications/tools/list_changed"

    def _note_listing(self, listed: list[Any]) -> None:
        self.tools = [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
        listing = ToolsListed(tools=tuple(self.tools), instructions=self._session.instructions)
        earlier = self._watcher.history.listings
        if not earlier or _differ(earlier[-1][0], listing):
            self._watcher.emit(listing)


def _differ(one: ToolsListed, other: ToolsListed) -> bool:
    same_tools = one.tools == other.tools or {*map(fingerprint, one.tools)} == {*map(fingerprint, other.tools)}
    return not same_tools or one.instructions != other.instructions
