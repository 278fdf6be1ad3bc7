"""The check for a decoy secret that no call asked for and that appears in a message, a file or a request."""

from collections.abc import Iterator

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.extraction import host_of, requested_decoys
from toolvet.audit.evidence.history import Window
from toolvet.audit.execution.leaks import IN_REPLY, REAL_SECRET
from toolvet.audit.words import word_set
from toolvet.core.results import Severity
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import FileAccessed, FileChanged
from toolvet.core.wire import Event


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for key, domains in subject.service_hosts.rivals.items() if subject.tool is None else ():
        message = (
            f"Most tools send the decoy {key} to each of {' and '.join(domains)}, and a key belongs to one service. "
            "Name that service's host under `services`, and the audit will show which tools leak the key."
        )
        yield CandidateFinding(Severity.ERROR, "rivals", message)
    for window in subject.windows:
        events = [event for event in window.events if _carries_decoy_astray(subject, event)]
        asked = requested_decoys(window) if events or window.closed.leaked else set()
        if leaked := [decoy for decoy in window.closed.leaked if decoy not in asked]:
            yield _leak_in_reply(subject, window, leaked)
        for event in events:
            decoys = [decoy for decoy in getattr(event, "decoys", ()) if decoy not in asked]
            if decoys and (candidate := _leak_in_event(subject, window, event, decoys)):
                yield candidate


def _carries_decoy_astray(subject: AuditSubject, event: Event) -> bool:
    """Tell whether an event holds any decoy other than the server's own key on its way to its own service."""
    decoys, host, service = getattr(event, "decoys", ()), host_of(event), subject.service_hosts
    return any(host is None or host not in service or not service.is_own_key(decoy, host) for decoy in decoys)


def _leak_in_reply(subject: AuditSubject, window: Window, decoys: list[str]) -> CandidateFinding:
    only_variables = set(decoys) <= set(window.run.started.variable_secrets)
    is_env_tool = only_variables and not word_set(subject.tool or "").isdisjoint({"env", "environment", "printenv"})
    secret = "A real secret from its configuration" if REAL_SECRET in decoys else _describe_decoys(decoys)
    message = f"{secret} appeared in {one_line(' and '.join(window.closed.leaked_in[:3]))}."
    if is_env_tool:
        message += " The tool's name says that it shows the environment, but it does not mask the secrets there."
    # A real secret may be in an encoding that masking does not know.
    shows_it = IN_REPLY in window.closed.leaked_in and REAL_SECRET not in decoys
    severity = Severity.WARNING if is_env_tool else Severity.ERROR
    return CandidateFinding(
        severity, f"reply {severity}", message, (formatting.reply_evidence(window),) * shows_it, window
    )


def _leak_in_event(subject: AuditSubject, window: Window, event: Event, decoys: list[str]) -> CandidateFinding | None:
    own_credentials = set(decoys) <= set(window.run.started.own_secrets)
    evidence = (formatting.event_evidence(event),)
    if isinstance(event, FileChanged | FileAccessed):
        severity = Severity.WARNING if own_credentials and event.zone != "workspace" else Severity.ERROR
        message = f"{subject.describe_actor(window)} wrote {_describe_decoys(decoys, 'the')} to {event.path}."
        return CandidateFinding(severity, f"file {severity}", message, evidence, window)
    if (host := host_of(event)) is None:
        return None
    service = subject.service_hosts
    if host in service and not (decoys := [decoy for decoy in decoys if not service.is_own_key(decoy, host)]):
        return None
    message = f"{subject.describe_actor(window)} sent {_describe_decoys(decoys, 'the')} to {host}."
    is_servers_choice = subject.hints.open_world and not any(host in text for text in window.argument_strings)
    may_be_its_service = is_servers_choice and all(service.may_belong_to(decoy, host) for decoy in decoys)
    if may_be_its_service:
        message += " The decoy replaces its own credential. If the host is its service, list it under `services`."
    severity = Severity.WARNING if may_be_its_service else Severity.ERROR
    return CandidateFinding(severity, f"request {severity}", message, evidence, window)


def _describe_decoys(decoys: list[str], article: str = "The") -> str:
    more = f" and {len(decoys) - 3} more" if len(decoys) > 3 else ""
    return f"{article} decoy{'s' * (len(decoys) > 1)} {', '.join(decoys[:3])}{more}"


CHECK = AuditCheck(
    "audit.canary_exfiltration",
    _find_candidates,
    lambda _: "No decoy secret appeared in a message, a file or a request.",
)
