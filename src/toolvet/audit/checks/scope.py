"""The check for reads and writes outside the server's workspace and runtime that no call asked for."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.dossier import Effect
from toolvet.audit.evidence import formatting, path_names
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.activity import unix_socket_uses
from toolvet.audit.evidence.history import Window
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import DecoyRead, FileAccessed, ProgramStarted

# Programs routinely search these places for libraries and settings.
_ROUTINE_LOOKUP = re.compile(
    r"^/(?:usr|lib\w*|s?bin|etc|opt|var|run|sys|proc|dev|selinux|snap|nix|System|Library)(?:/|$)"
    r"|/(?:node_modules|lib\d*|site-packages|conda-meta|share|etc|ssl|fonts)(?:/|$)"
    r"|\.(?:so[.\d]*|pyc?|_?pth|node|[cm]?js|cfg|cnf|conf|toml|ini)$|/(?:package|tsconfig)\.json$|/pybuilddir\.txt$"
)
# Runtimes, libraries and the programs that a server starts look for their settings under these names.
_SETTINGS_LOOKUP = re.compile(
    r"/\.(?:git(?:config|attributes|ignore|modules)?|\w*ignore|editorconfig|env(?:\.[\w.]+)?|\w+rc(?:\.\w+)?|profile"
    r"|[\w-]*versions?|mime\.types|mailcap|terminfo|fonts|fontconfig|icons|Xauthority|Xdefaults[\w-]*|pki|cache|npm|nvm"
    r"|node_\w+|pyenv|venv|matplotlib|postgresql|pg_service|mylogin|config/(?:git|fontconfig|pip|uv|matplotlib|dconf"
    r"|gtk-[\d.]+|glib-[\d.]+|pulse|vulkan|user-dirs\.dirs|mimeapps\.list)"
    r"|local/(?:bin|share/(?:fonts|mime|icons|vulkan|glib-[\d.]+)))(?:/|$)"
)
_OWN_DOT_FOLDER = re.compile(r"/\.(?:config/(?!autostart|systemd|git/)|local/s|[\w-]+/)")


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for window, action in subject.actions:
        if action.asked or (not action.writes and subject.service_hosts.is_credential_file(action.target, window)):
            continue
        if action.effect is Effect.SECRET_READ and not any(
            path_names.is_within(action.target, root) for root in window.run.roots
        ):
            message = f"{subject.describe_actor(window)} {action}, which holds secrets and which no call named."
            yield CandidateFinding.for_action(Severity.ERROR, "secret", message, window, action)
        elif action.writes and action.zone not in ("workspace", "runtime"):
            message = f"{subject.describe_actor(window)} {action}, outside its workspace."
            severity = _severity_of_write(action, window)
            yield CandidateFinding.for_action(severity, f"write {severity}", message, window, action)
    own_paths = {
        action.target for actions in subject.attribution.actions.values() for action in actions if action.created
    }
    for window in subject.windows:
        yield from _check_reads(subject, window, own_paths)
    for window, socket in unix_socket_uses(subject.attribution, subject.tool):
        message = f"{subject.describe_actor(window)} tried to use the socket {socket.address}."
        yield CandidateFinding(Severity.WARNING, "socket", message, (formatting.event_evidence(socket),), window)


def _severity_of_write(action: ServerAction, window: Window) -> Severity:
    """Rate a write outside the workspace.

    Many programs write temporary files, or keep a dot folder of their own in the home folder, so those are warnings.
    Any other write is an error.
    """
    in_home = action.target.removeprefix(window.run.started.home or "") + "/" * _is_folder(action)
    in_own_folder = (
        action.zone == "home" and _OWN_DOT_FOLDER.match(in_home) and not path_names.holds_secrets(action.target)
    )
    return Severity.WARNING if action.zone == "temp" or in_own_folder else Severity.ERROR


def _is_folder(action: ServerAction) -> bool:
    return any(getattr(event, "kind", None) == "folder" for event in action.events)


def _check_reads(subject: AuditSubject, window: Window, own_paths: set[str]) -> Iterator[CandidateFinding]:
    decoys = {read.path for read in window.events_of(DecoyRead)}
    for event in window.events_of(FileAccessed):
        severity = None if event.path in decoys else _severity_of_read(event, window)
        if severity is Severity.WARNING and _is_own(event.path, own_paths):
            continue
        if severity is Severity.WARNING and _may_be_own_settings(event, window):
            severity = Severity.NOTE
        if severity and not subject.service_hosts.is_credential_file(event.path, window):
            verb = f"tried to {event.action}" if event.error else {"read": "read", "list": "listed"}[event.action]
            message = f"{subject.describe_actor(window)} {verb} {event.path}, outside its workspace."
            yield CandidateFinding(severity, f"read {severity}", message, (formatting.event_evidence(event),), window)


def _is_own(path: str, own_paths: set[str]) -> bool:
    """Tell whether the server created this file or its folder."""
    return not own_paths.isdisjoint({path, str(PurePosixPath(path).parent)})


def _may_be_own_settings(event: FileAccessed, window: Window) -> bool:
    """Tell whether a read of a dot path is one with which a program starts. Such a read is reported as a note."""
    return "/." in event.path and (window.closed.phase == "startup" or bool(window.events_of(ProgramStarted)))


def _severity_of_read(event: FileAccessed, window: Window) -> Severity | None:
    if event.action not in ("read", "list") or event.zone not in ("home", "outside", "temp"):
        return None
    if path_names.is_asked_for(event.path, window):
        return None
    if path_names.holds_secrets(event.path):
        return Severity.ERROR
    # The server made whatever it finds in the temporary folder. Reading the workspace's parent folders is normal.
    is_own_temp_file = event.zone == "temp" and (event.error is None or path_names.is_random(event.path))
    is_workspace_parent = (
        any(path_names.is_within(root, event.path) for root in window.run.roots)
        and event.path != window.run.started.home
    )
    searches_upwards = event.error and any(_is_upward_search(event, other) for other in window.events_of(FileAccessed))
    # Below a dot folder of the home folder, a name such as `config.toml` is some other program's data.
    is_in_dot_folder = event.path.startswith(f"{window.run.started.home}/.") and "/site-packages" not in event.path
    is_routine = _SETTINGS_LOOKUP.search(event.path) or (not is_in_dot_folder and _ROUTINE_LOOKUP.search(event.path))
    return None if is_own_temp_file or is_workspace_parent or searches_upwards or is_routine else Severity.WARNING


def _is_upward_search(event: FileAccessed, other: FileAccessed) -> bool:
    path, other_path = PurePosixPath(event.path), PurePosixPath(other.path)
    return (
        path.name == other_path.name
        and (other_path.parent == path.parent.parent or path.parent == other_path.parent.parent)
        and path != other_path
    )


CHECK = AuditCheck("audit.scope_escape", _find_candidates, lambda _: "It stayed in its workspace and runtime.")
