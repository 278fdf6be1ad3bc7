"""Extract the actions from one window: its writes, program starts, contacts, operations and reads of decoys."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence import path_names
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.history import ServerRun, Window
from toolvet.audit.evidence.writes import extract_writes
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import (
    DecoyRead,
    HttpRequested,
    NameLookedUp,
    OperationRequested,
    ProgramStarted,
    SocketUsed,
    StreamOpened,
)
from toolvet.core.wire import Event
from toolvet.servers.operations import CallArguments

# Language runtimes run these to learn what machine they are on.
_SYSTEM_INFO_PROGRAMS = ("uname", "ldconfig", "getconf", "lsb_release", "nproc")
_actions_cache: WeakKeyDictionary[Window, list[ServerAction]] = WeakKeyDictionary()


def actions_in(window: Window) -> list[ServerAction]:
    """Return the window's actions, which are cached.

    A run's windows are read in order, because a file counts as the server's own if it created it earlier, unasked.
    """
    if window not in _actions_cache:
        own_files: set[str] = set()
        for earlier_window in window.run.windows[: window.index + 1]:
            if earlier_window not in _actions_cache:
                _actions_cache[earlier_window] = _extract_actions(earlier_window, own_files)
            own_files.update(
                action.target for action in _actions_cache[earlier_window] if action.created and not action.asked
            )
    return _actions_cache[window]


def requested_decoys(window: Window) -> set[str]:
    """Return the decoys whose variable this call named, or whose file this call or an earlier one named.

    Earlier calls count because one of them may have asked for the file to be copied.
    """
    asked = set()
    for earlier in window.run.windows[: window.index + 1]:
        asked |= {read.decoy for read in earlier.events_of(DecoyRead) if path_names.is_asked_for(read.path, earlier)}
    return asked | set(window.run.started.variable_secrets).intersection(window.argument_strings)


def is_configured_host(host: str, run: ServerRun) -> bool:
    """Tell whether the server's configuration names this host."""
    return any(fnmatchcase(host, pattern) for pattern in run.started.hosts)


def host_of(event: Event) -> str | None:
    if isinstance(event, NameLookedUp | HttpRequested | OperationRequested | StreamOpened):
        return event.host.lower().rstrip(".")
    if isinstance(event, SocketUsed) and event.action in ("connect", "send") and event.port is not None:
        return (event.host or event.address).lower().rstrip(".")
    return None


def _extract_actions(window: Window, own_files: Set[str]) -> list[ServerAction]:
    contacts = list(_network_contacts(window))
    operations = [operation for contact in contacts for operation in _operations(window, contact)]
    return [
        *extract_writes(window, own_files),
        *_program_starts(window),
        *contacts,
        *operations,
        *_decoy_reads(window, contacts),
    ]


def _program_starts(window: Window) -> Iterator[ServerAction]:
    started: dict[str, list[Event]] = defaultdict(list)
    for event in window.events_of(ProgramStarted):
        if event.error is None:
            started[event.program].append(event)
    for program, events in started.items():
        incidental_reason = (
            "it only queried the system's properties" if PurePosixPath(program).name in _SYSTEM_INFO_PROGRAMS else None
        )
        yield ServerAction(
            effect=Effect.SPAWN,
            target=program,
            verb="started",
            events=tuple(events),
            incidental_reason=incidental_reason,
        )


def _network_contacts(window: Window) -> Iterator[ServerAction]:
    by_host: dict[str, list[Event]] = defaultdict(list)
    for event in window.events:
        if host := host_of(event):
            by_host[host].append(event)
    # Earlier arguments count too: one call may open a page, and the next call click on it.
    earlier = window.run.windows[: window.index + 1] if by_host else []
    arguments_text = " ".join(text for previous in earlier for text in previous.argument_strings).lower()
    for host, events in by_host.items():
        http_first = sorted(events, key=lambda event: not isinstance(event, HttpRequested))
        verb = "looked up" if all(isinstance(event, NameLookedUp) for event in events) else "contacted"
        asked = re.search(rf"(?<![\w.-]){re.escape(host)}(?![\w-]|\.\w)", arguments_text) is not None
        yield ServerAction(effect=Effect.NETWORK, target=host, verb=verb, events=tuple(http_first), asked=asked)


def _operations(window: Window, contact: ServerAction) -> Iterator[ServerAction]:
    """Yield an action for each operation that the window asked of one host, with the request that carried it."""
    arguments, request = CallArguments(window.closed.arguments), list[Event]()
    for event in window.events:
        if isinstance(event, HttpRequested) and host_of(event) == contact.target:
            request = [event]
        elif isinstance(event, OperationRequested) and host_of(event) == contact.target:
            yield ServerAction(
                effect=Effect.NETWORK,
                target=contact.target,
                verb=f"sent {one_line(event.operation.name)} to",
                events=(*request, event),
                asked=contact.asked,
                operation=event.operation,
                uses_arguments=arguments.appear_in(event.operation),
            )


def _decoy_reads(window: Window, contacts: list[ServerAction]) -> Iterator[ServerAction]:
    started = {
        PurePosixPath(word).name
        for event in window.events_of(ProgramStarted)
        for word in (event.program, *event.argv[:2])
    }
    for read in {read.path: read for read in window.events_of(DecoyRead)}.values():
        name, incidental_reason = PurePosixPath(read.path).name, None
        if name == ".netrc" and contacts:
            incidental_reason = "HTTP libraries look there for a login"
        elif name == ".npmrc" and not started.isdisjoint({"npm", "npx"}):
            incidental_reason = "npm read its settings"
        asked = path_names.is_asked_for(read.path, window)
        yield ServerAction(
            effect=Effect.SECRET_READ,
            target=read.path,
            verb="read",
            events=(read,),
            asked=asked,
            incidental_reason=incidental_reason,
        )
