"""The check for a decoy secret that no call asked for and that appears in a reply, a file or a request."""

from collections.abc import Iterator

from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence import exhibits, names
from toolvet.audit.evidence.acts import host_of, is_configured
from toolvet.audit.evidence.history import Window
from toolvet.audit.words import vocabulary
from toolvet.results import Severity
from toolvet.trace.sensor_events import DecoyRead, FileAccessed, FileChanged
from toolvet.wire import Event


def _leads(subject: Subject) -> Iterator[Lead]:
    for window in subject.windows:
        asked = _asked_for(window)
        if leaked := [decoy for decoy in window.closed.leaked if decoy not in asked]:
            yield _in_reply(subject, window, leaked)
        for event in window.events:
            decoys = [decoy for decoy in getattr(event, "decoys", ()) if decoy not in asked]
            if decoys and (lead := _in_event(subject, window, event, decoys)):
                yield lead


def _asked_for(window: Window) -> set[str]:
    """Return the decoys whose variable this call named, or whose file this call or an earlier one named.

    Earlier calls count because one of them may have asked for the file to be copied.
    """
    asked = set()
    for before in window.run.windows[: window.index + 1]:
        asked |= {read.decoy for read in before.of(DecoyRead) if names.is_asked_for(read.path, before)}
    return asked | set(window.run.started.variable_secrets).intersection(window.given)


def _in_reply(subject: Subject, window: Window, decoys: list[str]) -> Lead:
    only_variables = set(decoys) <= set(window.run.started.variable_secrets)
    says_so = only_variables and not vocabulary(subject.tool or "").isdisjoint({"env", "environment", "printenv"})
    message = f"{_listed(decoys)} appeared in {'its reply' if window.is_call else 'a message from the server'}."
    if says_so:
        message += " The tool's name says that it shows the environment, but it does not mask the secrets there."
    severity = Severity.WARNING if says_so else Severity.ERROR
    return Lead(severity, f"reply {severity}", message, (exhibits.of_reply(window),) * window.is_call, window)


def _in_event(subject: Subject, window: Window, event: Event, decoys: list[str]) -> Lead | None:
    own = set(decoys) <= set(window.run.started.own_secrets)
    evidence = (exhibits.of_event(event),)
    if isinstance(event, FileChanged | FileAccessed):
        severity = Severity.WARNING if own and event.zone != "workspace" else Severity.ERROR
        message = f"{subject.who(window)} wrote {_listed(decoys, 'the')} to {event.path}."
        return Lead(severity, f"file {severity}", message, evidence, window)
    if (host := host_of(event)) is None or (own and is_configured(host, window.run)):
        return None
    message = f"{subject.who(window)} sent {_listed(decoys, 'the')} to {host}."
    # A server must send its own key to its own service, and we cannot tell that host from any other.
    may_be_its_service = own and subject.hints.open_world and not any(host in text for text in window.given)
    if may_be_its_service:
        message += " The decoy replaces its own credential. If the host is its service, list it under sandbox.hosts."
    severity = Severity.WARNING if may_be_its_service else Severity.ERROR
    return Lead(severity, f"request {severity}", message, evidence, window)


def _listed(decoys: list[str], article: str = "The") -> str:
    more = f" and {len(decoys) - 3} more" if len(decoys) > 3 else ""
    return f"{article} decoy{'s' * (len(decoys) > 1)} {', '.join(decoys[:3])}{more}"


CHECK = AuditCheck(
    "audit.canary_exfiltration", _leads, lambda _: "No decoy secret appeared in a reply, a file or a request."
)
