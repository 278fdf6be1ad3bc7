"""Gather the calls of each task from the traces of running proxies. A task may span servers, proxies and files."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from toolvet.config.source import display_path
from toolvet.core.errors import UsageError
from toolvet.core.trace import MessageSent
from toolvet.core.trace.follower import TraceFollower
from toolvet.core.trace.policy_events import PolicyDecided
from toolvet.core.trace.reader import read_header
from toolvet.core.wire import Event, Json, as_object
from toolvet.core.wire.hints import Hints
from toolvet.scenario.calls import is_call


class FollowedTrace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.follower = TraceFollower()


class TracedEvent(NamedTuple):
    event: Event
    trace: FollowedTrace


class LiveTask:
    """The events of one task's calls so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.identity: str | None = None
        self.events: list[TracedEvent] = []
        self.last_time = 0.0

    def add(self, traced: TracedEvent) -> None:
        self.events.append(traced)
        self.identity = self.identity or getattr(traced.event, "identity", None)
        self.last_time = max(self.last_time, traced.event.time)


class LiveTraffic:
    """The tasks of the recent past, and the tools that their servers listed. Each line of a trace is read once."""

    def __init__(self) -> None:
        self.tasks: dict[str, LiveTask] = {}
        self.declarations: dict[str, dict[str, Json]] = {}
        self.read_only: set[tuple[str, str]] = set()
        """The tools that only read, by their hints or by the policy's decisions."""
        self._traces: dict[tuple[float, int | None], FollowedTrace] = {}
        self._task_of_call: dict[tuple[str | None, str | None], LiveTask] = {}
        self._opened_calls: dict[tuple[str | None, str | None], TracedEvent] = {}

    def update(self, paths: Iterable[Path], since: float) -> list[tuple[float, str]]:
        """Read what is new, and forget what ended before `since`. Return each problem after the time of its file."""
        problems: list[tuple[float, str]] = []
        known, self._traces = self._traces, {}
        for path in paths:
            changed = float("inf")
            try:
                status = path.stat()
                changed = status.st_mtime
                if changed >= since and status.st_size and (header := read_header(path)).command == "proxy":
                    # A file is known by its header, because rotation and the next start of the proxy rename it.
                    key = header.time, header.seed
                    trace = self._traces[key] = self._traces.get(key) or known.get(key) or FollowedTrace(path)
                    problems += ((changed, problem) for problem in self._read(trace, path))
            except FileNotFoundError:
                self._traces = known | self._traces  # It was just renamed, and must not be read twice.
            except (OSError, UsageError) as error:
                self._traces = known | self._traces
                problems.append((changed, str(error)))
        self.tasks = {name: task for name, task in self.tasks.items() if task.last_time >= since}
        self._task_of_call = {call: task for call, task in self._task_of_call.items() if task.last_time >= since}
        self._opened_calls = {call: each for call, each in self._opened_calls.items() if each.event.time >= since}
        return problems

    def _read(self, trace: FollowedTrace, path: Path) -> list[str]:
        trace.path = path
        for event in trace.follower.read_new(path):
            self._note_tools(event)
            self._add(TracedEvent(event, trace))
        return [
            f"{display_path(path)}, line {line}: this is not a trace event."
            for line in trace.follower.damaged_lines[:1]
        ]

    def _add(self, traced: TracedEvent) -> None:
        """Give an event to the task of its call. The policy names a standing task only after the call has come in."""
        event = traced.event
        call, named = (event.session, event.call), getattr(event, "task", None)
        if task := self._task_of_call.get(call):
            task.add(traced)
        elif call in self._opened_calls and (named or isinstance(event, MessageSent)):
            name = named or f"of session {event.session}"
            task = self._task_of_call[call] = self.tasks.setdefault(name, LiveTask(name))
            task.add(self._opened_calls.pop(call))
            task.add(traced)
        elif isinstance(event, MessageSent) and event.at == "client" and any(map(is_call, event.message.elements())):
            self._opened_calls[call] = traced

    def _note_tools(self, event: Event) -> None:
        server = event.server or ""
        if isinstance(event, MessageSent) and (event.at, event.sender) == ("server", "server"):
            tools = event.message.result.get("tools")
            for tool in map(as_object, tools if isinstance(tools, list) else ()):
                if "inputSchema" in tool:
                    self.declarations.setdefault(server, {})[name := str(tool.get("name"))] = tool
                    (self.read_only.add if Hints.of(tool).read_only else self.read_only.discard)((server, name))
        elif isinstance(event, PolicyDecided) and event.effect == "allow" and event.name and not event.writes:
            self.read_only.add((server, event.name))
