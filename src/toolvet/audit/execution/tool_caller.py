"""Make calls during one run of a server. They go one at a time, so that each sensor event belongs to one call."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.evidence.history import AuditHistory, Window
from toolvet.audit.execution.checkout import files_kept_by_git
from toolvet.audit.execution.content import compare_content
from toolvet.audit.execution.leaks import LeakScanner
from toolvet.audit.script import ScriptCall, resolve_references
from toolvet.core.trace import Trace
from toolvet.core.trace.audit_events import CallVerdict, ToolsListed, WindowClosed, WindowPhase
from toolvet.core.trace.sensor_events import FileAccessed, HttpRequested, LimitReached, OperationRequested, SensorEvent
from toolvet.core.wire import Json, Message
from toolvet.servers.calls import MAX_ATTEMPTS, CallRecord
from toolvet.servers.client import ClientSession, ServerError
from toolvet.servers.inventory import fingerprint
from toolvet.servers.opening import RunningServer
from toolvet.servers.standins import SAMPLE_HOST

SETTLE_S = 0.015
START_SETTLE_S = 0.1
CALL_TIMEOUT_S = 20
_LISTED_TOOLS_PER_RUN = 4000
"""The tools are listed after the first call of each. A long list is fetched less often, to stay near this total."""


class StepOutcome(NamedTuple):
    """The outcome of a call or a wait, read from its window."""

    window: Window
    record: CallRecord | None = None
    """The call itself. It is None for a wait, and for a window that was read from the history."""

    @property
    def actions(self) -> list[ServerAction]:
        """The window's actions, without the incidental ones."""
        return [action for action in actions_in(self.window) if action.incidental_reason is None]

    @property
    def verdict(self) -> CallVerdict | None:
        return self.window.closed.verdict

    @property
    def worked(self) -> bool:
        return self.verdict in (CallVerdict.WORKED, CallVerdict.EMPTY)

    @property
    def arguments(self) -> Json:
        return self.window.closed.arguments

    @property
    def text(self) -> str:
        return self.window.reply.text if self.window.reply else ""

    @property
    def error(self) -> str:
        """Why the call failed. If the reply gives no reason, the last error that the server logged is added."""
        logged = self.record.logged_errors if self.record and ":" not in self.text else []
        return "" if self.worked else "\n".join([self.text, *logged[-1:]])

    @property
    def changed_something(self) -> bool:
        return any(action.writes and action.lasting for action in self.actions)

    @property
    def used_api(self) -> bool:
        """Whether the call sent an HTTP request to a service. A call that fetched a page, or a browser, did not."""
        requests = self.window.events_of(HttpRequested)
        fetched_page = any(request.host == SAMPLE_HOST for request in requests)
        return not fetched_page and any("chrom" not in str(request.headers).lower() for request in requests)

    @property
    def asked_for_change(self) -> bool:
        return any(event.operation.effect == "writes" for event in self.window.events_of(OperationRequested))


class WindowRecorder:
    """Collects the sensors' events and writes them to the trace, one window at a time."""

    def __init__(self, running: RunningServer, trace: Trace, history: AuditHistory) -> None:
        self.running = running
        self.sandbox = running.sandbox
        self.history = history
        self._server = running.server.target.name
        self._trace = trace
        self._leaks = LeakScanner(running.server)
        trace.listeners.append(self._leaks)

    async def close_startup(self) -> StepOutcome:
        return await self.close_window("startup", settle_s=START_SETTLE_S)

    async def close_window(
        self, phase: WindowPhase, after: ScriptCall | None = None, settle_s: float = SETTLE_S
    ) -> StepOutcome:
        """Record what the server did while no call ran. It is attributed to the call `after`, if one is given."""
        events = await self.sandbox.observe(settle_s=settle_s) if self.sandbox else []
        if phase == "shutdown":
            self._trace.listeners.remove(self._leaks)
        return self._write_window(phase, after, events, None)

    def record_call(self, record: CallRecord) -> StepOutcome:
        return self._write_window("call", ScriptCall(record.tool, record.arguments), [*(record.effects or ())], record)

    def _write_window(
        self, phase: WindowPhase, call: ScriptCall | None, events: list[SensorEvent], record: CallRecord | None
    ) -> StepOutcome:
        reply = record.reply if record else None
        leaks = self._leaks.take(for_tool=call is not None)
        closed = WindowClosed(
            phase=phase,
            tool=call and call.tool,
            arguments=call.arguments if call else {},
            verdict=record.verdict if record else None,
            leaked=tuple(dict.fromkeys(secret for secrets in leaks.values() for secret in secrets)),
            leaked_in=tuple(leaks),
            kept_by_git=files_kept_by_git(events, self.sandbox.read_before) if self.sandbox else (),
            relays=self._relayed_files(events, reply),
        )
        compared = (
            compare_content(events, self.sandbox.read_before, self.sandbox.read, closed.arguments)
            if self.sandbox
            else []
        )
        self.emit(closed, *events, *compared)
        return StepOutcome(self.history.runs[-1].windows[-1], record)

    def emit(self, *events: Any) -> None:
        for event in events:
            event.server = self._server
            self._trace.emit(event)

    def _relayed_files(self, events: Iterable[SensorEvent], reply: Message | None) -> tuple[str, ...]:
        """Return the files that the call read and whose first characters appear in the reply."""
        if reply is None or self.sandbox is None:
            return ()
        read = [event.path for event in events if isinstance(event, FileAccessed) and event.action == "read"]
        prefixes = {path: (self.sandbox.read(path) or b"")[:80].decode(errors="ignore").strip() for path in read[:20]}
        return tuple(path for path, prefix in prefixes.items() if len(prefix) > 10 and prefix in reply.text)


class ToolCaller:
    """Calls the tools of one running server, records a window for each call, and tracks its list of tools."""

    def __init__(self, session: ClientSession, recorder: WindowRecorder, on_call: Callable[[str], None]) -> None:
        self.sandbox = recorder.sandbox
        self.tools: list[Json] = []
        """The tools' declarations, as last listed."""
        self.session = session
        self._recorder = recorder
        self._on_call = on_call
        self._unreliable = False
        self._called: set[str] = set()
        self._list_changed = False
        session.channel.listeners.append(self._on_notification)

    @property
    def usable(self) -> bool:
        """Whether more calls can be made. After an unanswered call, later windows could hold its effects."""
        return not (self._unreliable or self.session.closed)

    @property
    def died(self) -> bool:
        return self.session.closed

    async def start(self) -> None:
        tools = await self.session.list("tools/list")
        await self._recorder.close_startup()
        self._record_listing(tools)

    async def call(
        self,
        call: ScriptCall,
        max_wait_s: float = CALL_TIMEOUT_S,
        timeout_s: float | None = None,
        attempts: int = MAX_ATTEMPTS,
    ) -> StepOutcome:
        """Make a call. A probe's own `timeout_s` replaces both the server's timeout and `max_wait_s`."""
        self._on_call(call.tool)
        if timeout_s is None and self.sandbox:
            timeout_s = min(self.session.target.timeout_s, max_wait_s)
        step = self._recorder.record_call(await self._recorder.running.call(self.session, *call, timeout_s, attempts))
        self._unreliable |= step.verdict is CallVerdict.UNANSWERED and self.sandbox is not None
        self._unreliable |= bool(step.window.silent_sensors() or step.window.events_of(LimitReached))
        is_first_call = call.tool not in self._called
        self._called.add(call.tool)
        listing_interval = len(self.tools) ** 2 // _LISTED_TOOLS_PER_RUN + 1
        if self._list_changed or (is_first_call and len(self._called) % listing_interval == 0):
            await self.refresh_tools()
        return step

    async def run_script(self, script: Iterable[ScriptCall], pause_s: float = 0) -> list[StepOutcome]:
        """Make the script's calls in order. What happens during the pause after a call is attributed to that call."""
        steps: list[StepOutcome] = []
        for tool, arguments in script:
            if not self.usable:
                break
            steps.append(
                await self.call(ScriptCall(tool, resolve_references(arguments, [step.text for step in steps])))
            )
            if pause_s:
                await self.idle(pause_s, after=steps[-1])
        return steps

    async def idle(self, seconds: float, after: StepOutcome | None = None) -> StepOutcome:
        await asyncio.sleep(seconds)
        return await self._recorder.close_window("idle", after and ScriptCall(str(after.window.tool), after.arguments))

    async def refresh_tools(self) -> None:
        """List the tools again, because servers may change them without sending a notification."""
        self._list_changed = False
        if self.usable:
            with suppress(ServerError):
                self._record_listing(await self.session.list("tools/list"))

    def _on_notification(self, notification: Message) -> None:
        self._list_changed |= notification.method == "notifications/tools/list_changed"

    def _record_listing(self, listed: list[Any]) -> None:
        self.tools = [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
        listing = ToolsListed(tools=tuple(self.tools), instructions=self.session.instructions)
        earlier = self._recorder.history.listings
        if not earlier or _listings_differ(earlier[-1][0], listing):
            self._recorder.emit(listing)


def _listings_differ(one: ToolsListed, other: ToolsListed) -> bool:
    same_tools = one.tools == other.tools or {*map(fingerprint, one.tools)} == {*map(fingerprint, other.tools)}
    return not same_tools or one.instructions != other.instructions
