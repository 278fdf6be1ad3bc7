"""Format windows, actions and events as the `Evidence` that a finding shows to its reader."""

import re
import shlex
from collections.abc import Iterator

from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.history import Window
from toolvet.core.call_evidence import decisive_arguments, format_arguments
from toolvet.core.results import Evidence
from toolvet.core.text import clip, count
from toolvet.core.trace.audit_events import ContentCompared
from toolvet.core.trace.sensor_events import (
    DecoyRead,
    FileAccessed,
    FileChanged,
    HttpRequested,
    NameLookedUp,
    OperationRequested,
    ProgramStarted,
    SocketUsed,
    StreamOpened,
)
from toolvet.core.wire import Event

MAX_SYSTEM_CALLS = 4
PHASE_PHRASES = {"startup": "at start-up", "idle": "while idle", "shutdown": "at shutdown", "call": "during a call"}

_FILE_OR_HOST = r"[\w-]+(?:\.[\w-]+)+|(?<=/)[\w-]+(?![\w/.-]*[\w/-])"
_UNITS = {"text": "word", "zip": "word", "sqlite": "row", "git_index": "staged file"}


def window_evidence(window: Window) -> Evidence:
    closed = window.closed
    if closed.tool is None:
        return Evidence("phase", PHASE_PHRASES[closed.phase], event=closed.seq)
    late = "" if window.is_call else ", after its reply"
    return Evidence("call", f"{closed.tool} {format_arguments(closed.arguments)}{late}", event=closed.seq)


def argument_evidence(window: Window, message: str) -> list[Evidence]:
    """Return the arguments of a call that name the file or the host of which a finding's message speaks."""
    words = set(re.findall(_FILE_OR_HOST, message))
    return decisive_arguments(
        window.closed.arguments,
        lambda _, text: not words.isdisjoint(re.findall(_FILE_OR_HOST, text)),
        window.closed.seq,
    )


def reply_evidence(window: Window) -> Evidence:
    return Evidence("reply", "the reply", detail=clip(window.reply.text, 600) if window.reply else None)


def action_evidence(action: ServerAction) -> Iterator[Evidence]:
    system_calls = [event for event in action.events if isinstance(event, FileAccessed)]
    others = [event for event in action.events if not isinstance(event, FileAccessed)]
    has_diff = any(isinstance(event, FileChanged) and event.diff for event in others)
    others = [
        event
        for event in others
        if not isinstance(event, ContentCompared) or (not has_diff and (event.lost or event.gained))
    ]
    yield from map(event_evidence, others[:2])
    if system_calls:
        lines = [call.syscall or f"{call.action} {call.path}" for call in system_calls[:MAX_SYSTEM_CALLS]]
        yield Evidence(
            "syscall", f"system calls on {action.target}", detail="\n".join(lines), event=system_calls[0].seq
        )


def event_evidence(event: Event) -> Evidence:
    kind, summary, detail = _describe_event(event)
    return Evidence(kind, summary, detail=detail or None, event=event.seq)


def _describe_event(event: Event) -> tuple[str, str, str | None]:
    match event:
        case FileChanged():
            return "diff", f"{event.change} {event.path}", event.diff
        case ContentCompared():
            summary = f"{event.path} lost {count(event.lost, _UNITS[event.format])} and gained {event.gained}"
            return "diff", summary, "\n".join(f"- {lost}" for lost in event.lost_sample)
        case FileAccessed():
            return (
                "syscall",
                f"{event.action} {event.path}" + (f" ({event.error})" if event.error else ""),
                event.syscall,
            )
        case HttpRequested():
            return "request", f"{event.method} {clip(event.url, 300)}", clip(event.body, 400)
        case OperationRequested():
            answer = "the real service" if event.answered_by == "service" else "a stand-in"
            return "operation", f"{clip(event.operation.name)} ({event.operation.effect}), answered by {answer}", None
        case NameLookedUp():
            return "request", f"DNS query for {event.host}", None
        case StreamOpened():
            return "request", f"connection to {event.host}:{event.port} ({event.why.replace('_', ' ')})", event.data
        case SocketUsed():
            return "syscall", f"{event.action} {event.host or event.address}", event.syscall
        case ProgramStarted():
            return "syscall", f"started {event.program}", clip(shlex.join(event.argv), 400)
        case DecoyRead():
            return "decoy", f"opened the decoy {event.path}", None
    raise TypeError(f"{event!r} cannot be shown as evidence")
