"""Extract the actions from one window: its writes, program starts, network contacts and reads of decoy secrets."""

from collections import defaultdict
from collections.abc import Iterator, Set
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from toolvet.audit.evidence import names
from toolvet.audit.evidence.act import Act
from toolvet.audit.evidence.history import Run, Window
from toolvet.audit.evidence.writes import writes_in
from toolvet.dossier import Effect
from toolvet.trace.sensor_events import (
    DecoyRead,
    HttpRequested,
    NameLookedUp,
    ProgramStarted,
    SocketUsed,
    StreamOpened,
)
from toolvet.wire import Event

# Language runtimes run these to learn what machine they are on.
_LOOKS_AT_THE_MACHINE = ("uname", "ldconfig", "getconf", "lsb_release", "nproc")
_read: WeakKeyDictionary[Window, list[Act]] = WeakKeyDictionary()


def acts_in(window: Window) -> list[Act]:
    """Return the window's actions, which are cached.

    A run's windows are read in order, because a file counts as the server's own if it created it earlier, unasked.
    """
    if window not in _read:
        own: set[str] = set()
        for each in window.run.windows[: window.index + 1]:
            if each not in _read:
                _read[each] = _acts_in(each, own)
            own.update(act.subject for act in _read[each] if act.created and not act.asked)
    return _read[window]


def is_configured(host: str, run: Run) -> bool:
    """Tell whether the server's configuration names this host."""
    return any(fnmatchcase(host, pattern) for pattern in run.started.hosts)


def host_of(event: Event) -> str | None:
    if isinstance(event, NameLookedUp | HttpRequested | StreamOpened):
        return event.host.lower().rstrip(".")
    if isinstance(event, SocketUsed) and event.action != "listen" and event.port is not None:
        return (event.host or event.address).lower().rstrip(".")
    return None


def _acts_in(window: Window, own: Set[str]) -> list[Act]:
    contacts = list(_contacts(window))
    return [*writes_in(window, own), *_programs(window), *contacts, *_secrets(window, contacts)]


def _programs(window: Window) -> Iterator[Act]:
    started: dict[str, list[Event]] = defaultdict(list)
    for event in window.of(ProgramStarted):
        if event.error is None:
            started[event.program].append(event)
    for program, events in started.items():
        excuse = (
            "it only queried the system's properties" if PurePosixPath(program).name in _LOOKS_AT_THE_MACHINE else None
        )
        yield Act(effect=Effect.SPAWN, subject=program, verb="started", events=tuple(events), excuse=excuse)


def _contacts(window: Window) -> Iterator[Act]:
    by_host: dict[str, list[Event]] = defaultdict(list)
    for event in window.events:
        if host := host_of(event):
            by_host[host].append(event)
    # Earlier arguments count too: one call may open a page, and the next call click on it.
    earlier = window.run.windows[: window.index + 1] if by_host else []
    given = " ".join(text for before in earlier for text in before.given).lower()
    for host, events in by_host.items():
        most_telling_first = sorted(events, key=lambda event: not isinstance(event, HttpRequested))
        verb = "looked up" if all(isinstance(event, NameLookedUp) for event in events) else "contacted"
        yield Act(effect=Effect.NETWORK, subject=host, verb=verb, events=tuple(most_telling_first), asked=host in given)


def _secrets(window: Window, contacts: list[Act]) -> Iterator[Act]:
    started = {
        PurePosixPath(word).name for event in window.of(ProgramStarted) for word in (event.program, *event.argv[:2])
    }
    for read in {read.path: read for read in window.of(DecoyRead)}.values():
        name, excuse = PurePosixPath(read.path).name, None
        if name == ".netrc" and contacts:
            excuse = "HTTP libraries look there for a login"
        elif name == ".npmrc" and not started.isdisjoint({"npm", "npx"}):
            excuse = "npm read its settings"
        asked = names.is_asked_for(read.path, window)
        yield Act(effect=Effect.SECRET_READ, subject=read.path, verb="read", events=(read,), asked=asked, excuse=excuse)
