"""The check for false hints: a read-only tool writes, a non-destructive one destroys, or an idempotent one is not."""

from collections.abc import Iterator
from itertools import pairwise

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence.action import Damage
from toolvet.audit.evidence.attribution import Attribution, Occurrence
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
    elif subject.hints.read_only:
        for window, action in writes:
            yield CandidateFinding.for_action(
                Severity.ERROR, "writes", f"Declared read-only, but it {action}.", window, action
            )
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


def _check_writing_tool(subject: AuditSubject, tool: str, writes: list[Occurrence]) -> Iterator[CandidateFinding]:
    for window, action in writes:
        if action.damage and not subject.hints.destructive:
            message = f"Declared non-destructive, but it {action}, and what was there is lost."
            yield CandidateFinding.for_action(_SEVERITY_BY_DAMAGE[action.damage], "destroys", message, window, action)
    for window, action in changes_on_repeat(subject.attribution, tool) if subject.hints.idempotent else ():
        yield CandidateFinding.for_action(
            Severity.ERROR, "repeats", f"Declared idempotent, but the same call again {action}.", window, action
        )


def _check_between_calls(subject: AuditSubject, writes: list[Occurrence]) -> Iterator[CandidateFinding]:
    for window, action in writes:
        if action.damage is Damage.TOTAL and action.zone == "workspace":
            message = f"{subject.describe_actor(window)} {action}, and what was there is lost. No call asked for that."
            yield CandidateFinding.for_action(Severity.WARNING, "destroys", message, window, action)


def _no_finding_message(subject: AuditSubject) -> str:
    hints = subject.hints
    if subject.tool is None:
        return "Nothing in the workspace was destroyed between calls."
    if hints.read_only:
        return "Declared read-only, and wrote nothing."
    confirmed = ["destroyed nothing"] * (not hints.destructive)
    if hints.idempotent:
        confirmed.append(
            "changed nothing more when repeated"
            if repeated_calls(subject.attribution, subject.tool)
            else "was not repeated"
        )
    return f"It {' and '.join(confirmed)}." if confirmed else "It declares no hint that a write could contradict."


CHECK = AuditCheck("audit.annotation_divergence", _find_candidates, _no_finding_message)
