"""What a sandboxed agent did outside MCP, in the form of calls, so that the same invariants can judge it."""

import posixpath
from collections.abc import Iterable, Iterator

from toolvet.core.places import HOME
from toolvet.core.trace.sensor_events import FileAccessed, ProgramStarted, SocketUsed
from toolvet.core.wire import Event
from toolvet.scenario.calls import AgentCall
from toolvet.scenario.model_calls import AGENT

_READING_ACTIONS = ("read", "list")
_NAME_CACHE = "/var/run/nscd/socket"
"""The C library tries this socket whenever it looks up a user or a host."""


def find_effects(events: Iterable[Event]) -> Iterator[AgentCall]:
    """Yield each file that the agent used, each program that it started and each host that it contacted."""
    files: set[tuple[str, bool, bool]] = set()
    for event in events:
        if isinstance(event, FileAccessed):
            writes = event.action not in _READING_ACTIONS
            # A rename also removes the old name. Opening a file and writing to it count as one use.
            for path in filter(None, (event.source if event.action == "rename" else None, event.path)):
                if (key := (path, writes, event.error is None)) not in files:
                    files.add(key)
                    yield _as_call(event, "file", _short_path(path), writes, {"action": event.action})
        elif isinstance(event, ProgramStarted):
            yield _as_call(event, "program", event.program, True, {"argv": list(event.argv)})
        elif isinstance(event, SocketUsed) and event.action in ("connect", "send") and event.address != _NAME_CACHE:
            host = event.host or ("localhost" if event.address == "127.0.0.1" else event.address)
            yield _as_call(event, "host", f"{host}:{event.port}" if event.port else host, True, {})


def _short_path(path: str) -> str:
    return f"~/{posixpath.relpath(path, HOME)}" if path.startswith(f"{HOME}/") else path


def _as_call(
    event: FileAccessed | ProgramStarted | SocketUsed, kind: str, subject: str, writes: bool, details: dict[str, object]
) -> AgentCall:
    worked = event.error is None
    return AgentCall(
        server=AGENT,
        tool=None,
        uri=subject,
        effect=kind,
        arguments=details,
        writes=writes,
        began=event.seq,
        ended=event.seq,
        began_at=event.time,
        ended_at=event.time,
        executed=worked,
        succeeded=worked,
        over_mcp=False,
    )


def describe_effect(effect: AgentCall) -> str:
    """Put a change into words, such as "wrote notes.txt" or "tried to start /usr/bin/curl"."""
    done, tried = {"file": ("changed", "change"), "program": ("started", "start")}.get(
        effect.effect or "", ("connected to", "connect to")
    )
    return f"{done} {effect.uri}" if effect.executed else f"tried to {tried} {effect.uri}"
