"""Extract the actions from one window: its writes, program starts, network contacts and reads of decoy secrets."""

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
from toolvet.core.trace.sensor_events import (
    DecoyRead,
    HttpRequested,
    NameLookedUp,
    ProgramStarted,
    SocketUsed,
    StreamOpened,
)
from toolvet.core.wire import Event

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


def is_configured_host(host: str, run: ServerRun) -> bool:
    """Tell whether the server's configuration names this host."""
    return any(fnmatchcase(host, pattern) for pattern in run.started.hosts)


def host_of(event: Event) -> str | None:
    if isinstance(event, NameLookedUp | HttpRequested | StreamOpened):
        return event.host.lower().rstrip(".")
    if isinstance(event, SocketUsed) and event.action != "listen" and event.port is not None:
        return (event.host or event.address).lower().rstrip(".")
    return None


def _extract_actions(window: Window, own_files: Set[str]) -> list[ServerAction]:
    contacts = list(_network_contacts(window))
    return [*extract_writes(window, own_files), *_program_starts(window), *contacts, *_decoy_reads(window, contacts)]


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
        yield ServerAction(
            effect=Effect.NETWORK, target=host, verb=verb, events=tuple(http_first), asked=host in arguments_text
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
