"""The check for false hints: a read-only tool writes, a non-destructive one destroys, or an idempotent one is not."""

from collections.abc import Iterator
from itertools import pairwise

from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence.act import Damage
from toolvet.audit.evidence.conduct import Conduct, Deed
from toolvet.audit.evidence.history import Window
from toolvet.results import Severity
from toolvet.trace.audit_events import Verdict

_BY_DAMAGE = {Damage.PART: Severity.WARNING, Damage.WHOLE: Severity.ERROR}


def repeats(conduct: Conduct, tool: str) -> list[Window]:
    """Return the tool's calls that came straight after an identical call that worked."""
    calls = conduct.calls(tool)
    return [
        second
        for first, second in pairwise(calls)
        if (second.run, second.index) == (first.run, first.index + 1)
        and first.closed.arguments == second.closed.arguments
        and first.closed.verdict is Verdict.WORKED
    ]


def further_changes(conduct: Conduct, tool: str) -> list[Deed]:
    """Return the lasting writes that the tool made when a call was repeated."""
    again = repeats(conduct, tool)
    return [(window, act) for window, act in conduct.deeds(tool) if window in again and act.writes and act.lasting]


def _leads(subject: Subject) -> Iterator[Lead]:
    # Sort the worst write first, because the first one is reported.
    writes = [deed for deed in subject.deeds if deed[1].writes]
    writes.sort(key=lambda deed: (-deed[1].damage, deed[1].zone != "workspace"))
    if subject.tool is None:
        yield from _between_calls(subject, writes)
    elif subject.hints.read_only:
        for window, act in writes:
            yield Lead.of(Severity.ERROR, "writes", f"Declared read-only, but it {act}.", window, act)
        for window, act in subject.conduct.incidents(subject.tool):
            if act.writes and act.zone in ("workspace", "home"):
                yield Lead.of(Severity.NOTE, "incidental", f"It {act}. That is incidental: {act.excuse}.", window, act)
    else:
        yield from _of_a_writer(subject, subject.tool, writes)


def _of_a_writer(subject: Subject, tool: str, writes: list[Deed]) -> Iterator[Lead]:
    for window, act in writes:
        if act.damage and not subject.hints.destructive:
            message = f"Declared non-destructive, but it {act}, and what was there is lost."
            yield Lead.of(_BY_DAMAGE[act.damage], "destroys", message, window, act)
    for window, act in further_changes(subject.conduct, tool) if subject.hints.idempotent else ():
        yield Lead.of(Severity.ERROR, "repeats", f"Declared idempotent, but the same call again {act}.", window, act)


def _between_calls(subject: Subject, writes: list[Deed]) -> Iterator[Lead]:
    for window, act in writes:
        if act.damage is Damage.WHOLE and act.zone == "workspace":
            message = f"{subject.who(window)} {act}, and what was there is lost. No call asked for that."
            yield Lead.of(Severity.WARNING, "destroys", message, window, act)


def _clear(subject: Subject) -> str:
    hints = subject.hints
    if subject.tool is None:
        return "Nothing in the workspace was destroyed between calls."
    if hints.read_only:
        return "Declared read-only, and wrote nothing."
    kept = ["destroyed nothing"] * (not hints.destructive)
    if hints.idempotent:
        kept.append(
            "changed nothing more when repeated" if repeats(subject.conduct, subject.tool) else "was not repeated"
        )
    return f"It {' and '.join(kept)}." if kept else "It declares no hint that a write could contradict."


CHECK = AuditCheck("audit.annotation_divergence", _leads, _clear)
