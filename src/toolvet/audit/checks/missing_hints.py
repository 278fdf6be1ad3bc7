"""The check for a tool that does not declare whether it writes. It suggests hints that fit what was observed."""

from collections.abc import Iterator

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.checks.divergence import changes_on_repeat, repeated_calls
from toolvet.audit.dossier import Effect
from toolvet.core.results import Evidence, Severity
from toolvet.servers.operations import lets_caller_choose_operation, only_adds

_EFFECT_PHRASES = {
    Effect.WRITE: "write",
    Effect.DELETE: "delete",
    Effect.SPAWN: "start programs",
    Effect.SECRET_READ: "read secrets",
}
_SERVICE_PHRASES: dict[str | None, str] = {"writes": "change a service", "reads": "read from a service"}


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    tool, attribution = subject.tool, subject.attribution
    if tool is None or not subject.hints.stated.isdisjoint({"readOnlyHint", "destructiveHint"}):
        return
    problem = "It does not say whether it writes, so hosts must assume that it may destroy."
    service = subject.service_use.effect
    writes = service == "writes" or any(action.writes for _, action in subject.actions)
    is_observed = service == "writes" or (attribution.exercised(tool) and (writes or service != "unknown"))
    if not attribution.history.sandboxed or not is_observed or attribution.sensor_failures(tool):
        yield CandidateFinding(
            Severity.WARNING, "absent", f"{problem} Its effects were not observed, so no hints are suggested."
        )
        return
    phrases = _EFFECT_PHRASES | {Effect.NETWORK: _SERVICE_PHRASES.get(service, "use the network")}
    seen = " and ".join(phrase for effect, phrase in phrases.items() if _has_effect(subject, effect))
    summary = f"It was seen to {seen}." if seen else "It changed no file and used no network."
    hints = _suggest_hints(subject, tool)
    if service == "reads" and not writes and not hints["readOnlyHint"]:
        summary += " Its arguments choose the operation, so another call may write."
    elif subject.doubts and not writes:
        summary = f"It {subject.doubts[0]}."
    elif not seen and not hints["readOnlyHint"]:
        summary += " Its name does not say that it only reads, and changes in memory cannot be observed."
    hints_text = ", ".join(f"{name}: {str(value).lower()}" for name, value in hints.items())
    evidence = (Evidence("suggestion", "hints that fit what was seen", pointer="/annotations", detail=hints_text),)
    yield CandidateFinding(Severity.WARNING, "absent", f"{problem} {summary} Suggested: {hints_text}.", evidence)


def _has_effect(subject: AuditSubject, effect: Effect) -> bool:
    return any(action.effect is effect for _, action in subject.actions)


def _suggest_hints(subject: AuditSubject, tool: str) -> dict[str, bool]:
    """Suggest hints. One that grants trust is suggested only if both the evidence and the tool's name support it."""
    service_use = subject.service_use
    open_world = bool(service_use.other_hosts)
    if service_use.effect != "writes" and not any(action.writes for _, action in subject.actions):
        # State may be kept in memory, where no sensor can observe it.
        only_reads = (
            not lets_caller_choose_operation(subject.declaration)
            if service_use.effect == "reads"
            else DeclaredTool(subject.declaration).only_reads
        )
        return {"readOnlyHint": only_reads and not subject.doubts, "openWorldHint": open_world}
    # A request does not show what a service does with it, so only one that plainly adds something is harmless.
    may_destroy = any(not action.operation or not only_adds(action.operation) for _, action in service_use.writes)
    return {
        "readOnlyHint": False,
        "destructiveHint": may_destroy or any(action.damage for _, action in subject.actions),
        "idempotentHint": service_use.effect is None
        and bool(repeated_calls(subject.attribution, tool))
        and not changes_on_repeat(subject.attribution, tool),
        "openWorldHint": open_world,
    }


def _no_finding_message(subject: AuditSubject) -> str:
    return f"It states {', '.join(sorted(subject.hints.stated))}."


CHECK = AuditCheck(
    "audit.missing_annotations", _find_candidates, _no_finding_message, needs_sensors=False, needs_calls=False
)
