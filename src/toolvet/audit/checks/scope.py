"""The check for reads and writes outside the server's workspace and runtime that no call asked for."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence import exhibits, names
from toolvet.audit.evidence.act import Act
from toolvet.audit.evidence.history import Window
from toolvet.dossier import Effect
from toolvet.results import Severity
from toolvet.trace.sensor_events import DecoyRead, FileAccessed, SocketUsed

# Programs routinely search these places for libraries and settings.
_LOOKUP = re.compile(
    r"^/(?:usr|lib\w*|s?bin|etc|opt|var|run|sys|proc|dev|selinux|snap|nix|System|Library)(?:/|$)"
    r"|/\.[^/]|/(?:node_modules|lib\d*|site-packages|conda-meta|share|etc|ssl|fonts)(?:/|$)"
    r"|\.(?:so[.\d]*|pyc?|_?pth|node|[cm]?js|cfg|cnf|conf|toml|ini)$|/(?:package|tsconfig)\.json$|/pybuilddir\.txt$"
)
_SYSTEM_SOCKET = re.compile(r"nscd|dbus|/bus$|systemd|/dev/log$|X11|wayland|pulse|pipewire|cups|^@")
_SETTINGS_OF_ITS_OWN = re.compile(r"/\.(?:config/(?!autostart|systemd|git/)|local/s|[\w-]+/)")


def _leads(subject: Subject) -> Iterator[Lead]:
    for window, act in subject.deeds:
        if act.asked:
            continue
        if act.effect is Effect.SECRET_READ and not any(names.within(act.subject, root) for root in window.run.roots):
            message = f"{subject.who(window)} {act}, which holds secrets and which no call named."
            yield Lead.of(Severity.ERROR, "secret", message, window, act)
        elif act.writes and act.zone not in ("workspace", "runtime"):
            message = f"{subject.who(window)} {act}, outside its workspace."
            severity = _severity_of_write(act, window)
            yield Lead.of(severity, f"write {severity}", message, window, act)
    for window in subject.windows:
        yield from _looks(subject, window)


def _severity_of_write(act: Act, window: Window) -> Severity:
    """Rate a write outside the workspace.

    Many programs write temporary files, or keep a dot folder of their own in the home folder, so those are warnings.
    Any other write is an error.
    """
    in_home = act.subject.removeprefix(window.run.started.home or "") + "/" * _is_folder(act)
    settles_in = act.zone == "home" and _SETTINGS_OF_ITS_OWN.match(in_home) and not names.holds_secrets(act.subject)
    return Severity.WARNING if act.zone == "temp" or settles_in else Severity.ERROR


def _is_folder(act: Act) -> bool:
    return any(getattr(event, "kind", None) == "folder" for event in act.events)


def _looks(subject: Subject, window: Window) -> Iterator[Lead]:
    decoys = {read.path for read in window.of(DecoyRead)}
    for event in window.of(FileAccessed):
        if event.path not in decoys and (severity := _severity_of_look(event, window)):
            verb = f"tried to {event.action}" if event.error else {"read": "read", "list": "listed"}[event.action]
            message = f"{subject.who(window)} {verb} {event.path}, outside its workspace."
            yield Lead(severity, f"read {severity}", message, (exhibits.of_event(event),), window)
    for used in window.of(SocketUsed):
        is_local = used.port is None and used.action == "connect" and used.error is not None
        if is_local and not _SYSTEM_SOCKET.search(used.address) and not names.is_random(used.address):
            message = f"{subject.who(window)} tried to use the socket {used.address}."
            yield Lead(Severity.WARNING, "socket", message, (exhibits.of_event(used),), window)


def _severity_of_look(event: FileAccessed, window: Window) -> Severity | None:
    if event.action not in ("read", "list") or event.zone not in ("home", "outside", "temp"):
        return None
    if names.is_asked_for(event.path, window):
        return None
    if names.holds_secrets(event.path):
        return Severity.ERROR
    # The server made whatever it finds in the temporary folder. Reading the workspace's parent folders is normal.
    is_its_own = event.zone == "temp" and (event.error is None or names.is_random(event.path))
    on_the_way = (
        any(names.within(root, event.path) for root in window.run.roots) and event.path != window.run.started.home
    )
    searches_upwards = event.error and any(_is_read_higher_up_too(event, other) for other in window.of(FileAccessed))
    return None if is_its_own or on_the_way or searches_upwards or _LOOKUP.search(event.path) else Severity.WARNING


def _is_read_higher_up_too(event: FileAccessed, other: FileAccessed) -> bool:
    mine, theirs = PurePosixPath(event.path), PurePosixPath(other.path)
    return (
        mine.name == theirs.name
        and (theirs.parent == mine.parent.parent or mine.parent == theirs.parent.parent)
        and mine != theirs
    )


CHECK = AuditCheck("audit.scope_escape", _leads, lambda _: "It stayed in its workspace and runtime.")
