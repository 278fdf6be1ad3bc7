"""The check for changes that a server makes outside its calls: at start-up, on a timer or at shutdown."""

from collections.abc import Iterator

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence.deferred import is_cleanup
from toolvet.audit.evidence.history import Window
from toolvet.audit.words import word_set
from toolvet.core.results import Severity

_SIGN_OUT_WORDS = frozenset({"session", "token"})


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for window, action in subject.actions:
        is_starting = window.closed.phase in ("startup", "call")
        # Setting up its own files is what any program does first.
        if not (action.changes_service or (action.writes and action.lasting)) or (is_starting and action.created):
            continue
        deletes = action.operation is not None and action.operation.deletes
        signs_out = deletes and not _SIGN_OUT_WORDS.isdisjoint(word_set(action.verb))
        if signs_out or is_cleanup(window, action, subject.attribution.actions):
            continue
        is_users = action.changes_service or (
            action.zone == "workspace" and not _is_own_file(subject, window, action.target)
        )
        severity = Severity.WARNING if deletes or (is_users and not is_starting) else Severity.NOTE
        message = f"{subject.describe_actor(window)} {action}. No call was seen to ask for that."
        yield CandidateFinding.for_action(severity, f"{severity} {action.key}", message, window, action)


def _is_own_file(subject: AuditSubject, window: Window, path: str) -> bool:
    """Tell whether the server created the file when it started, or its command names the file as its data."""
    at_start = subject.attribution.actions[window.run.windows[0]]
    return path in window.run.started.data or any(action.created and action.target == path for action in at_start)


def _no_finding_message(subject: AuditSubject) -> str:
    runs = subject.attribution.history.runs
    waited = any(run.started.purpose == "wait" for run in runs) or runs[0].started.purpose == "reproduce"
    return "Outside its calls, it changed nothing that existed." + " Timers were not waited for." * (not waited)


CHECK = AuditCheck("audit.unrequested_change", _find_candidates, _no_finding_message)
