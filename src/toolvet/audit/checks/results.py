"""Turn candidate findings into one result for each tool and check, and summarise each tool's observed effects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from toolvet.audit.checks import (
    decoys,
    divergence,
    drift,
    egress,
    listening,
    missing_hints,
    prompt_injection,
    scope,
    unrequested,
)
from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.dossier import Effect, Observation
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.activity import describe_activity
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.history import Window
from toolvet.audit.script import ScriptCall, build_script
from toolvet.audit.steering.calls import setup_calls
from toolvet.core.results import Check, Evidence, Reason, Result, Severity, State
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import HttpRequested
from toolvet.core.wire import as_object

CHECKS = tuple(module.CHECK for module in (divergence, missing_hints, egress, decoys, scope, prompt_injection, drift))
SERVER_CHECKS = (listening.CHECK, unrequested.CHECK)
"""The checks that have one result for the whole server."""
CONTENT_CHECKS = tuple(module.CHECK for module in (divergence, egress, decoys, scope, prompt_injection))
"""The checks of each resource and prompt that was read. Only what they find is reported."""
MAX_OTHER_CANDIDATES = 4
MAX_UNSHRUNK_CALLS = 20

Reproducer = Callable[[Sequence[ScriptCall]], str]
"""Returns the command line that makes these calls again."""


def run_checks(server: str, attribution: Attribution, reproducer: Reproducer) -> list[Result]:
    results = []
    for tool in (*attribution.history.tools, None):
        subject = AuditSubject(attribution, tool)
        for check in CHECKS:
            if tool is not None or check is not missing_hints.CHECK:
                results.append(_run_check(Check(check.name, server, tool), check, subject, reproducer))
    for check in SERVER_CHECKS:
        results.append(_run_check(Check(check.name, server), check, AuditSubject(attribution, None), reproducer))
    for name in attribution.content_reads:
        subject = AuditSubject(attribution, name)
        found = (_run_check(Check(check.name, server, name), check, subject, reproducer) for check in CONTENT_CHECKS)
        results += [result for result in found if result.state in (State.FINDING, State.SENSOR_FAILED)]
    return results


def best_candidates(check: AuditCheck, subject: AuditSubject) -> list[CandidateFinding]:
    """Return one candidate of each kind, the one that takes the fewest calls. The most severe kind comes first."""
    by_kind: dict[str, list[CandidateFinding]] = {}
    for candidate in check.find_candidates(subject):
        by_kind.setdefault(candidate.kind, []).append(candidate)
    candidates = [_choose_candidate(occurrences, subject) for occurrences in by_kind.values()]
    return sorted(candidates, key=lambda candidate: list(Severity).index(candidate.severity))


def build_observations(server: str, attribution: Attribution) -> Iterator[Observation]:
    for tool, declaration in attribution.history.tools.items():
        subject = AuditSubject(attribution, tool)
        actions = [action for _, action in subject.actions]
        exercised, stated, service_use = attribution.exercised(tool), subject.hints.stated, subject.service_use
        yield Observation(
            server=server,
            tool=tool,
            exercised=exercised,
            effects=tuple(effect for effect in Effect if any(action.effect is effect for action in actions)),
            destroys=any(action.damage for action in actions),
            calls=len(attribution.calls(tool)),
            obstacle=None if exercised else attribution.why_not_exercised(tool),
            declared={name: as_object(declaration.get("annotations"))[name] for name in sorted(stated)},
            sensed=attribution.history.sandboxed and not attribution.sensor_failures(tool),
            service=service_use.effect,
            operations=service_use.operations,
            other_hosts=service_use.other_hosts,
            activity=describe_activity(attribution, tool),
            doubts=subject.doubts,
        )


def _run_check(builder: Check, check: AuditCheck, subject: AuditSubject, reproducer: Reproducer) -> Result:
    attribution, tool, candidates = subject.attribution, subject.tool, best_candidates(check, subject)
    if candidates and candidates[0].severity is not Severity.NOTE:
        return _build_finding(
            builder, [candidate for candidate in candidates if candidate.severity is not Severity.NOTE], reproducer
        )
    if check.needs_sensors and not attribution.history.sandboxed:
        return builder.not_tested(Reason.CAPABILITY_ABSENT, "The effects of a remote server cannot be observed.")
    if check.needs_sensors and (failures := attribution.sensor_failures(tool)):
        return builder.sensor_failed(
            f"A sensor failed, so effects may have been missed ({one_line(failures[0], 300)})."
        )
    if check.needs_calls and tool is not None and not attribution.exercised(tool):
        may_call = attribution.history.sandboxed or attribution.calls(tool)
        reason = Reason.EVIDENCE_MISSING if may_call else Reason.CAPABILITY_ABSENT
        return builder.not_tested(reason, f"It was not exercised: {attribution.why_not_exercised(tool)}")
    if not candidates and (gap := check.why_untested(subject)):
        return builder.not_tested(Reason.EVIDENCE_MISSING, gap)
    return (
        _build_finding(builder, candidates, reproducer)
        if candidates
        else builder.no_finding(check.no_finding_message(subject))
    )


def _choose_candidate(occurrences: list[CandidateFinding], subject: AuditSubject) -> CandidateFinding:
    """Choose the candidate to report. One that was seen once and did not repeat when retried is at most a warning."""
    best = min(
        occurrences,
        key=lambda candidate: (list(Severity).index(candidate.severity), _reproduction_cost(candidate.window)),
    )
    windows = {candidate.window for candidate in occurrences}
    retried = any(window.run.started.purpose == "reproduce" for window in subject.windows)
    if best.window and len(windows) == 1 and best.window.run.started.purpose != "reproduce" and retried:
        severity = Severity.WARNING if best.severity is Severity.ERROR else best.severity
        if severity is not Severity.NOTE and _was_retried(best.window, subject):
            return replace(best, severity=severity, message=f"{best.message} It did not do so again from fresh state.")
    return best


def _was_retried(window: Window, subject: AuditSubject) -> bool:
    return window.is_call and any(
        retry.run.started.purpose == "reproduce" and retry.closed.arguments == window.closed.arguments
        for retry in subject.windows
    )


def _reproduction_cost(window: Window | None) -> tuple[int, ...]:
    if window is None:
        return ()
    calls = _calls_up_to(window)
    return (
        window.run.started.purpose == "steer",
        len(calls),
        window.run.started.purpose != "reproduce",
        len(window.closed.arguments),
    )


def _calls_up_to(window: Window) -> list[Window]:
    return [call for call in window.run.calls if call.index <= window.index]


def _calls_to_reproduce(window: Window) -> list[Window]:
    """Return the calls that lead to a window.

    A long run that was not shrunk is cut down to the tool's own calls if they went to a service, because a stand-in
    needs no earlier call of another tool.
    """
    if window.run.started.purpose == "steer":
        return [*setup_calls(window), window]
    calls = _calls_up_to(window)
    if len(calls) > MAX_UNSHRUNK_CALLS and window.events_of(HttpRequested):
        return [call for call in calls if call.tool == window.tool]
    return calls


def _build_finding(builder: Check, candidates: list[CandidateFinding], reproducer: Reproducer) -> Result:
    first, *others = candidates
    evidence = list(first.evidence)
    if first.window:
        evidence[:0] = (
            formatting.window_evidence(first.window),
            *formatting.argument_evidence(first.window, first.message),
        )
    for other in others[:MAX_OTHER_CANDIDATES]:
        evidence += [
            Evidence("also", other.message, event=other.window.closed.seq if other.window else None),
            *other.evidence[:1],
        ]
    script = build_script(_calls_to_reproduce(first.window)) if first.window else []
    return builder.finding(first.severity, first.message, evidence, reproducer(script))
