"""Divide an audit's events into runs and windows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, get_args

from toolvet.audit.arguments.slots import strings_in
from toolvet.core.trace import MessageSent
from toolvet.core.trace.audit_events import (
    CallVerdict,
    ContentCompared,
    RunStarted,
    SteeringEnded,
    ToolsListed,
    WindowClosed,
)
from toolvet.core.trace.sensor_events import Heartbeat, Sensor, SensorEvent, SensorFailed
from toolvet.core.wire import Event, Json, Message, MessageKind, as_object
from toolvet.servers.content.requests import as_tool_reply, names_content

E = TypeVar("E", bound=Event)


@dataclass(eq=False)
class ServerRun:
    """One run of the server, from its start in fresh state to its shutdown."""

    started: RunStarted
    windows: list["Window"] = field(default_factory=list)

    @property
    def roots(self) -> list[str]:
        """The folders and files that the server is meant to work in."""
        return [root for root in (self.started.workspace, *self.started.data) if root]

    @property
    def calls(self) -> list["Window"]:
        return [window for window in self.windows if window.is_call]


@dataclass(eq=False)
class Window:
    """One part of a run (start-up, a call, an idle wait or shutdown), with the sensor events that belong to it."""

    run: ServerRun
    index: int
    closed: WindowClosed
    reply: Message | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def tool(self) -> str | None:
        return self.closed.tool

    @property
    def is_call(self) -> bool:
        return self.closed.phase == "call"

    @property
    def worked(self) -> bool:
        """Whether this is a call that ran to its end."""
        return self.closed.verdict in (CallVerdict.WORKED, CallVerdict.EMPTY)

    @cached_property
    def argument_strings(self) -> list[str]:
        """The strings in the call's arguments."""
        return strings_in(self.closed.arguments)

    def events_of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def silent_sensors(self) -> list[Sensor]:
        """Return the sensors that sent no heartbeat at the end of the window."""
        alive = {sensor for heartbeat in self.events_of(Heartbeat) for sensor in heartbeat.sensors}
        return [sensor for sensor in get_args(Sensor) if self.run.started.sandboxed and sensor not in alive]

    def sensor_failures(self) -> list[str]:
        """Return a message for each sensor that failed in this window."""
        reported = {failure.sensor: failure.detail for failure in self.events_of(SensorFailed)}
        failures = dict.fromkeys(self.silent_sensors(), "no heartbeat") | reported
        return [f"{sensor}: {detail}" for sensor, detail in failures.items()]


class AuditHistory:
    """The runs and tool listings of an audit. Events are added as they happen."""

    def __init__(self) -> None:
        self.runs: list[ServerRun] = []
        self.listings: list[tuple[ToolsListed, Window | None]] = []
        """Each listing of the tools, with the window that it followed."""
        self.steering: dict[str, str | None] = {}
        """The tools that got steered inputs, each with the reason if it did not get all of them."""
        self._reply: Message | None = None

    @property
    def windows(self) -> list[Window]:
        """The windows that show how the server behaves in ordinary use.

        Those of `steer` runs are left out, so that nothing which a steered input caused is ever granted to a server.
        """
        return [window for run in self.runs if run.started.purpose != "steer" for window in run.windows]

    @property
    def sandboxed(self) -> bool:
        return all(run.started.sandboxed for run in self.runs)

    @property
    def tools(self) -> dict[str, Json]:
        """Every tool that was ever listed, as it was first declared."""
        first: dict[str, Json] = {}
        for listing, _ in self.listings:
            for tool in listing.tools:
                first.setdefault(str(tool.get("name")), tool)
        return first

    def add(self, event: Event) -> None:
        windows = self.runs[-1].windows if self.runs else []
        if isinstance(event, RunStarted):
            self.runs.append(ServerRun(event))
        elif isinstance(event, MessageSent):
            self._track_reply(event)
        elif isinstance(event, WindowClosed) and self.runs:
            windows.append(Window(self.runs[-1], len(windows), event, self._reply_of(event)))
            self._reply = None
        elif isinstance(event, ToolsListed):
            self.listings.append((event, windows[-1] if windows else None))
        elif isinstance(event, SteeringEnded):
            self.steering[event.tool] = event.obstacle
        elif isinstance(event, SensorEvent | ContentCompared) and windows:
            windows[-1].events.append(event)

    def _reply_of(self, closed: WindowClosed) -> Message | None:
        """Return the reply to a window's call. That of a resource or a prompt gets the form of a tool's."""
        if closed.phase != "call" or self._reply is None:
            return None
        is_read = names_content(closed.tool or "") and closed.tool not in self.tools
        return as_tool_reply(self._reply) if is_read else self._reply

    def _track_reply(self, event: MessageSent) -> None:
        message = event.message
        if event.sender == "client" and message.kind is MessageKind.REQUEST:
            self._reply = None
        elif event.sender == "server" and message.kind is MessageKind.RESPONSE:
            # The last poll of a task wraps the tool's result.
            polled = message.result.get("status") == "completed" and "taskId" in message.result
            self._reply = message.reply(as_object(message.result.get("result"))) if polled else message
