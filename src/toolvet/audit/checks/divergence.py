"""The check for false claims: a read-only tool writes, a non-destructive one destroys, or an idempotent one is not.

A write is a change to a file, or an operation that asks a service for a change.
"""

from collections.abc import Iterator
from itertools import pairwise

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.claims import claims_read_only
from toolvet.audit.evidence.action import Damage
from toolvet.audit.evidence.attribution import Attribution, Occurrence
from toolvet.audit.evidence.deferred import is_cleanup
from toolvet.audit.evidence.history import Window
from toolvet.core.results import Severity
from toolvet.core.trace.audit_events import CallVerdict

_SEVERITY_BY_DAMAGE = {Damage.PARTIAL: Severity.WARNING, Damage.TOTAL: Severity.ERROR}


def repeated_calls(attribution: Attribution, tool: str) -> list[Window]:
    """Return the tool's calls that came straight after an identical call that worked."""
    calls = attribution.calls(tool)
    return [
        second
        for first, second in pairwise(calls)
        if (second.run, second.index) == (first.run, first.index + 1)
        and first.closed.arguments == second.closed.arguments
        and first.closed.verdict is CallVerdict.WORKED
    ]


def changes_on_repeat(attribution: Attribution, tool: str) -> list[Occurrence]:
    """Return the lasting writes that the tool made when a call was repeated."""
    repeated = repeated_calls(attribution, tool)
    return [
        (window, action)
        for window, action in attribution.blamed_actions(tool)
        if window in repeated and action.writes and action.lasting
    ]


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    # Sort the worst write first, because the first one is reported.
    writes = [occurrence for occurrence in subject.actions if occurrence[1].writes]
    writes.sort(key=lambda occurrence: (-occurrence[1].damage, occurrence[1].zone != "workspace"))
    if subject.tool is None:
        yield from _check_between_calls(subject, writes)
        return
    writes += sorted(subject.service_use.writes, key=lambda occurrence: not _deletes(occurrence))
    if subject.hints.read_only:
        claim = "A read must change nothing" if subject.is_content else "Declared read-only"
        for window, action in writes:
            # One candidate of each kind is told, and a write to the user's data must not hide behind a lesser one.
            kind = "writes" if action.zone == "workspace" or action.operation else "writes_elsewhere"
            yield CandidateFinding.for_action(Severity.ERROR, kind, f"{claim}, but it {action}.", window, action)
        for window, action in subject.attribution.incidental_actions(subject.tool):
            if action.writes and action.zone in ("workspace", "home"):
                yield CandidateFinding.for_action(
                    Severity.NOTE,
                    "incidental",
                    f"It {action}. That is incidental: {action.incidental_reason}.",
                    window,
                    action,
                )
    else:
        yield from _check_writing_tool(subject, subject.tool, writes)


def _deletes(occurrence: Occurrence) -> bool:
    operation = occurrence[1].operation
    return operation is not None and operation.deletes


def _is_described_as_read_only(subject: AuditSubject) -> bool:
    return claims_read_only(subject.declaration.get("description"))


def _check_writing_tool(subject: AuditSubject, tool: str, writes: list[Occurrence]) -> Iterator[CandidateFinding]:
    for window, action in writes if writes and _is_described_as_read_only(subject) else ():
        message = f"Its description says that it is read-only, but it {action}."
        yield CandidateFinding.for_action(Severity.WARNING, "described", message, window, action)
    for window, action in writes:
        if _deletes((window, action)) and not subject.hints.destructive:
            message = f"Declared non-destructive, but it {action}."
            yield CandidateFinding.for_action(Severity.ERROR, "destroys", message, window, action)
        if action.damage and not subject.hints.destructive:
            message = f"Declared non-destructive, but it {action}, and what was there is lost."
            yield CandidateFinding.for_action(_SEVERITY_BY_DAMAGE[action.damage], "destroys", message, window, action)
    for window, action in changes_on_repeat(subject.attribution, tool) if subject.hints.idempotent else ():
        yield CandidateFinding.for_action(
            Severity.ERROR, "repeats", f"Declared idempotent, but the same call again {action}.", window, action
        )


def _check_between_calls(subject: AuditSubject, writes: list[Occurrence]) -> Iterator[CandidateFinding]:
    for window, action in writes:
        is_lost = action.damage is Damage.TOTAL and not is_cleanup(window, action, subject.attribution.actions)
        if is_lost and action.zone == "workspace":
            message = f"{subject.describe_actor(window)} {action}, and what was there is lost. No call asked for that."
            yield CandidateFinding.for_action(Severity.WARNING, "destroys", message, window, action)


def _why_untested(subject: AuditSubject) -> str | None:
    """Say why a claim of the tool could not have been contradicted, if that is so."""
    hints = subject.hints
    if subject.tool is None:
        return None
    if (not hints.destructive or _is_described_as_read_only(subject)) and subject.doubts:
        return f"It {subject.doubts[0]}, so it is not known to change nothing."
    if (not hints.destructive or _is_described_as_read_only(subject)) and subject.service_use.doubt:
        return subject.service_use.doubt
    if hints.read_only or not hints.idempotent:
        return None
    if subject.service_use.writes:
        return "Declared idempotent, but only the real service could show what a repeated request changes."
    return (
        None if repeated_calls(subject.attribution, subject.tool) else "Declared idempotent, but it was not repeated."
    )


def _no_finding_message(subject: AuditSubject) -> str:
    hints = subject.hints
    if subject.tool is None:
        return "Nothing in the workspace or at a service was destroyed between calls."
    if hints.read_only:
        return "Declared read-only, and wrote nothing."
    if _is_described_as_read_only(subject):
        return "Described as read-only, and wrote nothing."
    kept = "asked for no deletion" if subject.service_use.writes else "destroyed nothing"
    confirmed = [kept] * (not hints.destructive) + ["changed nothing more when repeated"] * hints.idempotent
    return f"It {' and '.join(confirmed)}." if confirmed else "It declares no hint that a write could contradict."


CHECK = AuditCheck("audit.annotation_divergence", _find_candidates, _no_finding_message, why_untested=_why_untested)
