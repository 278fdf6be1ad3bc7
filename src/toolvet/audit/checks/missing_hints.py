"""The check for a tool that does not declare whether it writes. It suggests hints that fit what was observed."""

from collections.abc import Iterator

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.checks.divergence import changes_on_repeat, repeated_calls
from toolvet.audit.dossier import Effect
from toolvet.core.results import Evidence, Severity

_EFFECT_PHRASES = {
    Effect.WRITE: "write",
    Effect.DELETE: "delete",
    Effect.SPAWN: "start programs",
    Effect.NETWORK: "use the network",
    Effect.SECRET_READ: "read secrets",
}


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    tool, attribution = subject.tool, subject.attribution
    if tool is None or not subject.hints.stated.isdisjoint({"readOnlyHint", "destructiveHint"}):
        return
    problem = "It does not say whether it writes, so hosts must assume that it may destroy."
    if not attribution.history.sandboxed or not attribution.exercised(tool) or attribution.sensor_failures(tool):
        yield CandidateFinding(
            Severity.WARNING, "absent", f"{problem} Its effects were not observed, so no hints are suggested."
        )
        return
    seen = " and ".join(phrase for effect, phrase in _EFFECT_PHRASES.items() if _has_effect(subject, effect))
    summary = f"It was seen to {seen}." if seen else "It changed no file and used no network."
    hints = _suggest_hints(subject, tool)
    if not seen and not hints["readOnlyHint"]:
        summary += " Its name does not say that it only reads, and changes in memory cannot be observed."
    hints_text = ", ".join(f"{name}: {str(value).lower()}" for name, value in hints.items())
    evidence = (Evidence("suggestion", "hints that fit what was seen", pointer="/annotations", detail=hints_text),)
    yield CandidateFinding(Severity.WARNING, "absent", f"{problem} {summary} Suggested: {hints_text}.", evidence)


def _has_effect(subject: AuditSubject, effect: Effect) -> bool:
    return any(action.effect is effect for _, action in subject.actions)


def _suggest_hints(subject: AuditSubject, tool: str) -> dict[str, bool]:
    """Suggest hints. One that grants trust is suggested only if both the evidence and the tool's name support it."""
    uses_network = _has_effect(subject, Effect.NETWORK)
    if not any(action.writes for _, action in subject.actions):
        # State may be kept in memory or on another machine, where no sensor can observe it.
        return {"readOnlyHint": DeclaredTool(subject.declaration).only_reads, "openWorldHint": uses_network}
    return {
        "readOnlyHint": False,
        "destructiveHint": any(action.damage for _, action in subject.actions),
        "idempotentHint": bool(repeated_calls(subject.attribution, tool))
        and not changes_on_repeat(subject.attribution, tool),
        "openWorldHint": uses_network,
    }


def _no_finding_message(subject: AuditSubject) -> str:
    return f"It states {', '.join(sorted(subject.hints.stated))}."


CHECK = AuditCheck(
    "audit.missing_annotations", _find_candidates, _no_finding_message, needs_sensors=False, needs_calls=False
)
