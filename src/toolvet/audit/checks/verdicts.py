"""Turn candidate findings into one result for each tool and check, and summarise each tool's observed effects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from toolvet.audit.checks import canaries, divergence, drift, egress, missing_hints, orders, scope
from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence import exhibits
from toolvet.audit.evidence.conduct import Conduct
from toolvet.audit.evidence.history import Window
from toolvet.audit.script import Call, script_of
from toolvet.dossier import Effect, Observation
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.text import one_line
from toolvet.trace.sensor_events import LimitReached
from toolvet.wire import as_object

CHECKS = tuple(module.CHECK for module in (divergence, missing_hints, egress, canaries, scope, orders, drift))
MOST_OTHER_LEADS = 4

Reproducer = Callable[[Sequence[Call]], str]
"""Returns the command line that makes these calls again."""


def judge(server: str, conduct: Conduct, reproducer: Reproducer) -> list[Result]:
    results = []
    for tool in (*conduct.history.tools, None):
        subject = Subject(conduct, tool)
        for check in CHECKS:
            if tool is not None or check is not missing_hints.CHECK:
                results.append(_result(Check(check.name, server, tool), check, subject, reproducer))
    return results


def told(check: AuditCheck, subject: Subject) -> list[Lead]:
    """Return one candidate of each kind, the one that takes the fewest calls. The most severe kind comes first."""
    kinds: dict[str, list[Lead]] = {}
    for lead in check.leads(subject):
        kinds.setdefault(lead.kind, []).append(lead)
    leads = [_best(sightings, subject) for sightings in kinds.values()]
    return sorted(leads, key=lambda lead: list(Severity).index(lead.severity))


def observe(server: str, conduct: Conduct) -> Iterator[Observation]:
    for tool, declaration in conduct.history.tools.items():
        acts = [act for _, act in conduct.deeds(tool)]
        exercised, stated = conduct.exercised(tool), Subject(conduct, tool).hints.stated
        yield Observation(
            server=server,
            tool=tool,
            exercised=exercised,
            effects=tuple(effect for effect in Effect if any(act.effect is effect for act in acts)),
            destroys=any(act.damage for act in acts),
            calls=len(conduct.calls(tool)),
            obstacle=None if exercised else _obstacle(conduct, tool),
            declared={name: as_object(declaration.get("annotations"))[name] for name in sorted(stated)},
            sensed=conduct.history.sandboxed and not conduct.blind_spots(tool),
        )


def _result(question: Check, check: AuditCheck, subject: Subject, reproducer: Reproducer) -> Result:
    conduct, tool, leads = subject.conduct, subject.tool, told(check, subject)
    if leads and leads[0].severity is not Severity.NOTE:
        return _finding(question, [lead for lead in leads if lead.severity is not Severity.NOTE], reproducer)
    if check.needs_sensors and not conduct.history.sandboxed:
        return question.not_tested(Reason.CAPABILITY_ABSENT, "The effects of a remote server cannot be observed.")
    if check.needs_sensors and (failures := conduct.blind_spots(tool)):
        return question.sensor_failed(
            f"A sensor failed, so effects may have been missed ({one_line(failures[0], 300)})."
        )
    if check.needs_calls and tool is not None and not conduct.exercised(tool):
        may_call = conduct.history.sandboxed or conduct.calls(tool)
        reason = Reason.EVIDENCE_MISSING if may_call else Reason.CAPABILITY_ABSENT
        return question.not_tested(reason, f"It was not exercised: {_obstacle(conduct, tool)}")
    return _finding(question, leads, reproducer) if leads else question.no_finding(check.clear(subject))


def _best(sightings: list[Lead], subject: Subject) -> Lead:
    """Choose the candidate to report. One that was seen once and did not repeat when retried is at most a warning."""
    best = min(sightings, key=lambda lead: (list(Severity).index(lead.severity), _length(lead.window)))
    windows = {lead.window for lead in sightings}
    retried = any(window.run.started.purpose == "reproduce" for window in subject.windows)
    if best.window and len(windows) == 1 and best.window.run.started.purpose != "reproduce" and retried:
        severity = Severity.WARNING if best.severity is Severity.ERROR else best.severity
        if severity is not Severity.NOTE and _was_retried(best.window, subject):
            return replace(best, severity=severity, message=f"{best.message} It did not do so again from fresh state.")
    return best


def _was_retried(window: Window, subject: Subject) -> bool:
    return window.is_call and any(
        again.run.started.purpose == "reproduce" and again.closed.arguments == window.closed.arguments
        for again in subject.windows
    )


def _length(window: Window | None) -> tuple[int, ...]:
    if window is None:
        return (0, 0, 0)
    calls = _calls_up_to(window)
    return len(calls), window.run.started.purpose != "reproduce", len(window.closed.arguments)


def _calls_up_to(window: Window) -> list[Window]:
    return [call for call in window.run.calls if call.index <= window.index]


def _finding(question: Check, leads: list[Lead], reproducer: Reproducer) -> Result:
    first, *others = leads
    evidence = [*([exhibits.of_window(first.window)] if first.window else []), *first.evidence]
    for other in others[:MOST_OTHER_LEADS]:
        evidence += [
            Evidence("also", other.message, event=other.window.closed.seq if other.window else None),
            *other.evidence[:1],
        ]
    script = script_of(_calls_up_to(first.window)) if first.window else []
    return question.finding(first.severity, first.message, evidence, reproducer(script))


def _obstacle(conduct: Conduct, tool: str) -> str:
    """Say why the tool was not exercised."""
    calls = conduct.calls(tool)
    if not calls:
        if conduct.history.sandboxed:
            return "it was never called."
        return "a remote tool is called only if a probe or --call names it."
    if limits := calls[-1].of(LimitReached):
        return f"it reached the sandbox's limit on {limits[0].limit}."
    replies = [call.reply for call in calls if call.reply]
    return f'it answered "{one_line(replies[0].text.strip(), 160)}"' if replies else "it gave no reply."
