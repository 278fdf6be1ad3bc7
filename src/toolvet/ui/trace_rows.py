"""Arrange a trace in rows: one for each call with all that belongs to it, and one for each other event."""

import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from toolvet.core.trace import Exchange, Header, MessageSent, join_exchanges
from toolvet.core.trace.audit_events import RunStarted, WindowClosed
from toolvet.core.trace.follower import TraceFollower
from toolvet.core.trace.policy_events import PolicyDecided, PolicyLoaded
from toolvet.core.trace.request_events import OperationDecided
from toolvet.core.trace.sensor_events import OperationRequested, SensorEvent
from toolvet.core.wire import Event, Message, MessageKind
from toolvet.report import timeline
from toolvet.scenario.calls import is_success

_CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
_SHOWN_APART = {"decision", "operation", "operation_requested", "window", "task", "heartbeat", "effects"}
_TRAFFIC_KINDS = {"socket_used", "name_looked_up", "http_requested"}
"""The events that an operation sums up."""


class CallOutcome(NamedTuple):
    """How a request ended, with the class of its badge."""

    tone: str
    label: str


class TraceRow:
    """A request with its events, or an event that belongs to no request."""

    def __init__(self, first: Event) -> None:
        self.first = first
        self.events = [first]
        is_request = isinstance(first, MessageSent) and first.message.kind is MessageKind.REQUEST
        self.request: Message | None = first.message if is_request else None  # type: ignore[attr-defined]
        self.number: int | None = None
        """The position of a call of a tool, a resource or a prompt among the trace's calls."""

    @property
    def name(self) -> str:
        assert self.request
        subject = self.request.params.get("name") or self.request.params.get("uri")
        return str(subject if self.number and subject else self.request.method)

    @property
    def arguments(self) -> object:
        assert self.request
        if self.number:
            return self.request.params.get("arguments", {})
        return {key: value for key, value in self.request.params.items() if key != "_meta"}

    @property
    def description(self) -> str:
        """The line for a row that is no request."""
        if isinstance(self.first, Header):  # The terminal's line speaks of UTC, and the page shows local times.
            return f"`{self.first.command}` of toolvet {self.first.toolvet} began this file"
        if isinstance(self.first, PolicyLoaded):
            return f"policy {self.first.policy} is in force from here on"
        return next(timeline.event_rows([self.first])).text

    def member(self, name: str) -> object:
        """Return a member such as `task` from the first event that has it. The policy fills some in late."""
        return next(filter(None, (getattr(event, name, None) for event in self.events)), None)

    @property
    def rounds(self) -> list[Exchange]:
        """The caller's own requests. A call has several if the server asks for input, or answers with a task."""
        assert isinstance(self.first, MessageSent)
        side = self.first.at, self.first.sender
        return [
            each for each in join_exchanges(self.events) if (each.request_event.at, each.request_event.sender) == side
        ]

    @property
    def outcome(self) -> CallOutcome:
        rounds = self.rounds
        last, decision = rounds[-1], next(reversed(self.decisions), None)
        if decision and decision.effect != "allow" and not decision.dry_run:
            if decision.effect == "ask":
                return CallOutcome("warning", "⏸ held")
            return CallOutcome("error", "✖ withheld" if any(each.reached_server for each in rounds) else "✖ denied")
        if last.reply is None:
            was_not_sent = last.unanswered and last.unanswered.outcome == "not_sent"
            return CallOutcome("warning", "? not sent" if was_not_sent else "? no reply")
        if last.reply.result.get("resultType") == "input_required":
            return CallOutcome("note", "… asks for input")
        if last.reply.failed and last.request.method == "server/discover":  # Any server of the legacy era refuses it.
            return CallOutcome("clear", "not offered")
        if last.reply.failed or (self.number and not is_success(last.reply, last.tool)):
            return CallOutcome("error", "✖ failed")
        if any(row.is_problem for row in self._other_rows() if not _is_enforced_question(row.event)):
            return CallOutcome("warning", "! replied, with trouble")
        return CallOutcome("clear", "✓ replied")

    @property
    def decisions(self) -> list[PolicyDecided]:
        return [event for event in self.events if isinstance(event, PolicyDecided)]

    @property
    def operations(self) -> list[str]:
        """What the server asked of services, in words."""
        return [
            f"{event.operation.name} at {event.host} ({event.operation.effect})"
            if isinstance(event, OperationRequested)
            else next(timeline.event_rows([event])).text.removeprefix("• ")
            for event in self.events
            if isinstance(event, OperationDecided | OperationRequested)
        ]

    @property
    def remarks(self) -> list[str]:
        """Whatever else happened in the call, such as a fault, an approval or a file that was written."""
        left_out = _SHOWN_APART | _TRAFFIC_KINDS if self.operations else _SHOWN_APART
        return [row.text.removeprefix("• ") for row in self._other_rows() if row.kind not in left_out]

    @property
    def event_rows(self) -> list[timeline.EventRow]:
        return list(timeline.event_rows(self.events, both_sides=len(self.events) > 1))

    @property
    def is_problem(self) -> bool:
        if self.request:
            return self.outcome.tone != "clear"
        return any(row.is_problem for row in timeline.event_rows(self.events))

    @property
    def size(self) -> int:
        """Roughly how many bytes the row takes when it is shown in full."""
        return sum(len(event.message.raw) if isinstance(event, MessageSent) else 200 for event in self.events)

    def _other_rows(self) -> Iterator[timeline.EventRow]:
        return timeline.event_rows(event for event in self.events if not isinstance(event, MessageSent))


def _is_enforced_question(event: Event) -> bool:
    """A call that was held and then ran has a grant, unless the policy was only tried out."""
    return isinstance(event, PolicyDecided) and event.effect == "ask" and not event.dry_run


class RowFilter(NamedTuple):
    """Selects the rows that meet every field that is set."""

    text: str
    tool: str
    problems: bool

    def matches(self, row: TraceRow) -> bool:
        return (
            (not self.tool or (row.number is not None and fnmatchcase(row.name, self.tool)))
            and (not self.problems or row.is_problem)
            and (not self.text or any(self.text.casefold() in text.casefold() for text in _texts(row)))
        )


def _texts(row: TraceRow) -> Iterator[str]:
    yield row.first.server or ""
    for each in timeline.event_rows(row.events):
        yield each.text
        if isinstance(each.event, MessageSent):  # The description leaves out structured content.
            yield each.event.message.raw.decode(errors="replace")


class TraceRows:
    """The rows of one trace file. Only what was appended is read when it is shown again."""

    def __init__(self) -> None:
        self.rows: list[TraceRow] = []
        self.calls: list[TraceRow] = []
        self.follower = TraceFollower()
        self.lock = threading.Lock()
        self._by_call: dict[tuple[str | None, str], TraceRow] = {}
        self._window: TraceRow | None = None

    def update(self, path: Path) -> None:
        for event in self.follower.read_new(path):
            row = self._row_for(event)
            if row is None:
                self._add_row(row := TraceRow(event))
            else:
                row.events.append(event)
            if isinstance(event, WindowClosed | RunStarted):
                self._window = row

    def _row_for(self, event: Event) -> TraceRow | None:
        """Find the row that an event belongs to. In the sandbox, a call's window and sensor events follow its reply."""
        if event.call is not None:
            return self._by_call.get((event.session, event.call))
        if isinstance(event, WindowClosed) and event.phase == "call" and self.calls:
            return self.calls[-1] if self.calls[-1].name in (event.tool or "") else None
        return self._window if isinstance(event, SensorEvent) else None

    def _add_row(self, row: TraceRow) -> None:
        self.rows.append(row)
        if row.first.call is not None:
            self._by_call[row.first.session, row.first.call] = row
        if row.request and row.request.method in _CALL_METHODS:
            self.calls.append(row)
            row.number = len(self.calls)
