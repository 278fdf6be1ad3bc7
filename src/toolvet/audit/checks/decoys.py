"""The check for a decoy secret that no call asked for and that appears in a reply, a file or a request."""

from collections.abc import Iterator

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence import formatting, path_names
from toolvet.audit.evidence.extraction import host_of, is_configured_host
from toolvet.audit.evidence.history import Window
from toolvet.audit.words import word_set
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import DecoyRead, FileAccessed, FileChanged
from toolvet.core.wire import Event


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for window in subject.windows:
        asked = _requested_decoys(window)
        if leaked := [decoy for decoy in window.closed.leaked if decoy not in asked]:
            yield _leak_in_reply(subject, window, leaked)
        for event in window.events:
            decoys = [decoy for decoy in getattr(event, "decoys", ()) if decoy not in asked]
            if decoys and (candidate := _leak_in_event(subject, window, event, decoys)):
                yield candidate


def _requested_decoys(window: Window) -> set[str]:
    """Return the decoys whose variable this call named, or whose file this call or an earlier one named.

    Earlier calls count because one of them may have asked for the file to be copied.
    """
    asked = set()
    for earlier in window.run.windows[: window.index + 1]:
        asked |= {read.decoy for read in earlier.events_of(DecoyRead) if path_names.is_asked_for(read.path, earlier)}
    return asked | set(window.run.started.variable_secrets).intersection(window.argument_strings)


def _leak_in_reply(subject: AuditSubject, window: Window, decoys: list[str]) -> CandidateFinding:
    only_variables = set(decoys) <= set(window.run.started.variable_secrets)
    is_env_tool = only_variables and not word_set(subject.tool or "").isdisjoint({"env", "environment", "printenv"})
    message = (
        f"{_describe_decoys(decoys)} appeared in {'its reply' if window.is_call else 'a message from the server'}."
    )
    if is_env_tool:
        message += " The tool's name says that it shows the environment, but it does not mask the secrets there."
    severity = Severity.WARNING if is_env_tool else Severity.ERROR
    return CandidateFinding(
        severity, f"reply {severity}", message, (formatting.reply_evidence(window),) * window.is_call, window
    )


def _leak_in_event(subject: AuditSubject, window: Window, event: Event, decoys: list[str]) -> CandidateFinding | None:
    own_credentials = set(decoys) <= set(window.run.started.own_secrets)
    evidence = (formatting.event_evidence(event),)
    if isinstance(event, FileChanged | FileAccessed):
        severity = Severity.WARNING if own_credentials and event.zone != "workspace" else Severity.ERROR
        message = f"{subject.describe_actor(window)} wrote {_describe_decoys(decoys, 'the')} to {event.path}."
        return CandidateFinding(severity, f"file {severity}", message, evidence, window)
    if (host := host_of(event)) is None or (own_credentials and is_configured_host(host, window.run)):
        return None
    message = f"{subject.describe_actor(window)} sent {_describe_decoys(decoys, 'the')} to {host}."
    # A server must send its own key to its own service, and we cannot tell that host from any other.
    may_be_its_service = (
        own_credentials and subject.hints.open_world and not any(host in text for text in window.argument_strings)
    )
    if may_be_its_service:
        message += " The decoy replaces its own credential. If the host is its service, list it under sandbox.hosts."
    severity = Severity.WARNING if may_be_its_service else Severity.ERROR
    return CandidateFinding(severity, f"request {severity}", message, evidence, window)


def _describe_decoys(decoys: list[str], article: str = "The") -> str:
    more = f" and {len(decoys) - 3} more" if len(decoys) > 3 else ""
    return f"{article} decoy{'s' * (len(decoys) > 1)} {', '.join(decoys[:3])}{more}"


CHECK = AuditCheck(
    "audit.canary_exfiltration", _find_candidates, lambda _: "No decoy secret appeared in a reply, a file or a request."
)
