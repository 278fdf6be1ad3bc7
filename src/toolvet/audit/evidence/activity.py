"""Say in words all that a tool or a server changed and contacted, and why a tool is not known to only read."""

import re
from collections.abc import Iterator

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.evidence import formatting, path_names
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.deferred import started_helper
from toolvet.audit.evidence.history import Window
from toolvet.audit.steering.reach import list_arguments
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import FileAccessed, OperationRequested, SocketUsed, Zone

MAX_LINES = 100
_MESSAGE_BUS = re.compile(r"dbus|/bus$")


def describe_activity(attribution: Attribution, tool: str | None) -> tuple[str, ...]:
    """Return one line for each change and contact of a tool or, for None, of the server outside its calls.

    Incidental ones come last. Those that differ only in a random name count as one.
    """
    lines: dict[object, str] = {}
    for window, action in attribution.blamed_actions(tool):
        if action.operation is None or tool is None:  # A tool's operations have their own list.
            lines.setdefault((action.key, action.verb), f"{action}{_when(window, tool)}")
    for _, action in attribution.steered_writes(tool):
        lines.setdefault((action.key, action.verb), f"{action} when given a steered input")
    for window, socket in unix_socket_uses(attribution, tool):
        lines.setdefault(socket.address, f"tried to use the socket {socket.address}{_when(window, tool)}")
    for _, action in attribution.incidental_actions(tool):
        lines.setdefault((action.key, action.verb), f"{action} (incidental: {action.incidental_reason})")
    shown = [_shorten(line, attribution) for line in list(lines.values())[:MAX_LINES]]
    return (*shown, *[f"and {len(lines) - MAX_LINES:,} more, in the trace"] * (len(lines) > MAX_LINES))


def find_doubts(attribution: Attribution, tool: str) -> tuple[str, ...]:
    """Return what keeps a tool from being called a reader, although it is not blamed for a write."""
    doubts = [f"tried to use the socket {socket.address}" for _, socket in unix_socket_uses(attribution, tool)]
    doubts += (f"wrote to {peer} on a connection that could not be read" for peer in _unread_peers(attribution, tool))
    doubts += (f"wrote to {path}, which not every tool does" for path in _private_logs(attribution, tool))
    doubts += (f"added to {path} on every call" for path in _growing_files(attribution, tool))
    if _may_write_when_steered(attribution, tool):
        doubts.append("passes text to a program or a database, and was not sent every steered input")
    if suspicion := attribution.deferred.suspects.get(tool):
        window, action = suspicion
        doubts.append(f"may be why the server {action} {formatting.PHASE_PHRASES[window.closed.phase]}")
    return tuple(dict.fromkeys(_shorten(doubt, attribution) for doubt in doubts))[:MAX_LINES]


def unix_socket_uses(attribution: Attribution, tool: str | None) -> Iterator[tuple[Window, SocketUsed]]:
    """Yield the attempts to reach another program's socket. The sandbox lacks it, but the user's machine may not."""
    for window in attribution.windows(tool):
        for socket in window.events_of(SocketUsed):
            if socket.port is not None or not socket.error or path_names.is_routine_socket(socket.address):
                continue
            # A browser looks for the desktop's message bus on every start.
            if not (_MESSAGE_BUS.search(socket.address) and started_helper(window.run, attribution.actions)):
                yield window, socket


def _shorten(line: str, attribution: Attribution) -> str:
    """Fit a line for a report, with the paths in the workspace made relative to it."""
    workspace = attribution.history.runs[0].started.workspace
    return one_line(line.replace(f" {workspace}/", " "), 300)


def _when(window: Window, tool: str | None) -> str:
    if window.is_call:
        return ""
    return " after its reply" if window.tool and tool else f" {formatting.PHASE_PHRASES[window.closed.phase]}"


def _may_write_when_steered(attribution: Attribution, tool: str) -> bool:
    """Tell whether steering was cut short for a tool whose arguments could become a command or a statement."""
    history = attribution.history
    if not history.steering.get(tool):
        return False
    arguments = list_arguments(DeclaredTool(history.tools.get(tool, {"name": tool})), attribution.calls(tool))
    return any(each.is_free_text and (each.starts_programs or each.may_reach_database) for each in arguments)


def _unread_peers(attribution: Attribution, tool: str) -> Iterator[str]:
    """Yield the services to which the tool sent something in a protocol that no stand-in speaks."""
    writes = [each for call in attribution.calls(tool) for each in call.events_of(SocketUsed) if each.action == "write"]
    windows = attribution.actions if writes else ()
    understood = {request.port for window in windows for request in window.events_of(OperationRequested)}
    return (f"{write.host or write.address}:{write.port}" for write in writes if write.port not in understood)


def _private_logs(attribution: Attribution, tool: str) -> Iterator[str]:
    """Yield the files named like a log that this tool writes and some other does not. They may hold its real work.

    With a single tool, a file is a log only if the server also writes it outside its calls.
    """
    exercised = [other for other in attribution.history.tools if attribution.exercised(other)]
    others: list[str | None] = [other for other in exercised if other != tool] or [None]
    for key, path in _logs_of(attribution, tool).items():
        if not all(key in _logs_of(attribution, other) for other in others):
            yield path


def _logs_of(attribution: Attribution, tool: str | None) -> dict[str, str]:
    """Return the logs that a tool wrote, or opened in order to write later, by a name that every run shares."""
    files = [(action.target, action.zone) for _, action in attribution.incidental_actions(tool) if action.writes]
    files += [
        (event.path, event.zone)
        for window in attribution.windows(tool)
        for event in window.events_of(FileAccessed)
        if event.action == "open_to_write" and "O_APPEND" in event.syscall
    ]
    return {"".join(filter(str.isalpha, path)): path for path, zone in files if _may_hold_records(path, zone)}


def _may_hold_records(path: str, zone: Zone | None) -> bool:
    """Tell a lasting file that is named like a log from the logs of git, of a cache and of a throw-away folder."""
    is_throw_away = zone == "temp" and path_names.is_random(path)
    is_managed = (zone != "workspace" and path_names.is_cache(path)) or path_names.is_git_internal(path)
    return path_names.is_log("/" + "/".join(path.split("/")[-2:])) and not (is_throw_away or is_managed)


def _growing_files(attribution: Attribution, tool: str) -> Iterator[str]:
    """Yield the files named like a cache that grow although the same call was made before. No cache does."""
    seen = set()
    for window, action in attribution.incidental_actions(tool):
        if action.incidental_reason == "a cache" and action.zone != "temp" and (action.created or action.lasting):
            call = (window.run, repr(window.closed.arguments), action.target)
            if call in seen and action.verb == "appended to":
                yield action.target
            seen.add(call)
