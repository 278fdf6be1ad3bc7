"""Tell what an argument of an ordinary call was seen to reach: a program, a file, a request or a database."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from toolvet.audit.arguments import DeclaredTool, Slot
from toolvet.audit.arguments.slots import SlotPath, leaves
from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.evidence.history import Window
from toolvet.audit.steering.calls import slot_at
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.sensor_events import FileAccessed, HttpRequested, OperationRequested, ProgramStarted

MAX_ARGUMENTS = 12
"""How many arguments of one tool are steered. Those that were seen to reach something come first."""
_SHELLS = frozenset({"sh", "ash", "bash", "dash", "fish", "ksh", "zsh"})
DATABASE_FILE = re.compile(r"\.(?:db3?|sqlite3?)(?:-\w+)?$")


@dataclass(frozen=True, eq=False)
class ArgumentReach:
    """One argument of one ordinary call, with what the sensors saw of its value."""

    slot: Slot
    window: Window
    value: Any

    @cached_property
    def text(self) -> str:
        return str(self.value)

    @property
    def is_free_text(self) -> bool:
        """Whether the schema lets a model put any text here. A server that checks no schema takes it elsewhere too."""
        return isinstance(self.value, str) and not self.slot.enum_values

    @cached_property
    def programs(self) -> list[ProgramStarted]:
        """The programs that were started with the value, or with its last part, among their arguments."""
        part = self.text.rstrip("/").rpartition("/")[2] or self.text
        pattern = re.compile(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])")
        started = self.window.events_of(ProgramStarted)
        return [program for program in started if part and any(map(pattern.search, program.argv[1:]))]

    @property
    def reaches_shell(self) -> bool:
        return any(posixpath.basename(program.program) in _SHELLS for program in self.programs)

    @property
    def starts_programs(self) -> bool:
        """Whether the call started any program, which may have got the value in a form that was not recognised."""
        return any(action.effect is Effect.SPAWN and not action.incidental_reason for action in actions_in(self.window))

    @cached_property
    def file(self) -> str | None:
        """The file or folder whose path holds the value."""
        name = re.escape(posixpath.normpath(self.text).strip("/"))
        paths = (event.path for event in self.window.events_of(FileAccessed))
        is_name = isinstance(self.value, str) and 0 < len(name) < 1000
        return next((path for path in paths if is_name and re.search(rf"/{name}(?:[./]|$)", path)), None)

    @property
    def reads_file(self) -> bool:
        """Whether the call read the file, which therefore had to exist."""
        events = self.window.events_of(FileAccessed)
        return any((event.path, event.action, event.error) == (self.file, "read", None) for event in events)

    @property
    def is_folder(self) -> bool:
        if posixpath.splitext(self.text)[1]:
            return False
        listed = {event.path for event in self.window.events_of(FileAccessed) if event.action == "list"}
        has_inside = self.file is not None and f"/{self.text.strip('/')}/" in self.file
        return self.file in listed or has_inside or self.text in (".", *self.window.run.roots)

    @property
    def touches_files(self) -> bool:
        return any(event.zone in ("workspace", "home") for event in self.window.events_of(FileAccessed))

    @cached_property
    def requests(self) -> list[HttpRequested]:
        """All HTTP requests of the call."""
        return self.window.events_of(HttpRequested)

    @property
    def is_in_host(self) -> bool:
        return any(f".{self.text.lower()}." in f".{request.host}." for request in self.requests)

    @property
    def is_in_request_path(self) -> bool:
        pattern = re.compile(rf"/{re.escape(self.text.strip('/'))}(?![^\W_])")
        paths = (unquote(request_target(request).partition("?")[0]) for request in self.requests)
        return bool(self.text.strip("/")) and any(map(pattern.search, paths))

    @property
    def is_in_request_query(self) -> bool:
        return any(f"={self.text}" in unquote(request.url.partition("?")[2]) for request in self.requests)

    @cached_property
    def may_reach_database(self) -> bool:
        """Whether the call used a database, or the server had opened a database's file by then."""
        opened = (
            event.path
            for window in self.window.run.windows[: self.window.index + 1]
            if window is self.window or not window.is_call
            for event in window.events_of(FileAccessed)
        )
        speaks_to_one = bool(self.window.events_of(OperationRequested)) and not self.requests
        return speaks_to_one or any(map(DATABASE_FILE.search, opened))

    @property
    def reaches_something(self) -> bool:
        return bool(self.programs or self.file) or self.is_in_host or self.is_in_request_path


def request_target(request: HttpRequested) -> str:
    """Return the path and the query of a request, as they were sent."""
    return "/" + request.url.partition("://")[2].partition("/")[2]


def list_arguments(tool: DeclaredTool, calls: list[Window]) -> list[ArgumentReach]:
    """Return each argument that the tool's calls gave, in the call that shows best what it reaches."""
    best: dict[SlotPath, ArgumentReach] = {}
    for window in calls:
        for place, value in _steerable_values(window):
            reach = ArgumentReach(slot_at(tool, place), window, value)
            best[place] = max(best.get(place, reach), reach, key=_rank)
    return sorted(best.values(), key=lambda reach: not reach.reaches_something)[:MAX_ARGUMENTS]


def _steerable_values(window: Window) -> Iterator[tuple[SlotPath, Any]]:
    arguments = window.closed.arguments
    yield from (((name,), value) for name, value in arguments.items() if isinstance(value, list) and "ipeline" in name)
    for place, value in leaves(arguments):
        if type(value) in (str, int) and not any(isinstance(step, int) and step for step in place):
            yield place, value


def _rank(reach: ArgumentReach) -> tuple[bool, ...]:
    verdict = reach.window.closed.verdict
    is_answered = verdict is not CallVerdict.UNANSWERED
    return is_answered, reach.reaches_something, reach.window.worked, verdict is CallVerdict.WORKED
