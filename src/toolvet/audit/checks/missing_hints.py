"""The check for a tool that does not declare whether it writes. It suggests hints that fit what was observed."""

from collections.abc import Iterator

from toolvet.audit.arguments import Tool
from toolvet.audit.checks.divergence import further_changes, repeats
from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.dossier import Effect
from toolvet.results import Evidence, Severity

_SEEN = {
    Effect.WRITE: "write",
    Effect.DELETE: "delete",
    Effect.SPAWN: "start programs",
    Effect.NETWORK: "use the network",
    Effect.SECRET_READ: "read secrets",
}


def _leads(subject: Subject) -> Iterator[Lead]:
    tool, conduct = subject.tool, subject.conduct
    if tool is None or not subject.hints.stated.isdisjoint({"readOnlyHint", "destructiveHint"}):
        return
    opening = "It does not say whether it writes, so hosts must assume that it may destroy."
    if not conduct.history.sandboxed or not conduct.exercised(tool) or conduct.blind_spots(tool):
        yield Lead(Severity.WARNING, "absent", f"{opening} Its effects were not observed, so no hints are suggested.")
        return
    seen = " and ".join(phrase for effect, phrase in _SEEN.items() if _shows(subject, effect))
    summary = f"It was seen to {seen}." if seen else "It changed no file and used no network."
    hints = _suggested(subject, tool)
    if not seen and not hints["readOnlyHint"]:
        summary += " Its name does not say that it only reads, and changes in memory cannot be observed."
    spelled = ", ".join(f"{name}: {str(value).lower()}" for name, value in hints.items())
    evidence = (Evidence("suggestion", "hints that fit what was seen", pointer="/annotations", detail=spelled),)
    yield Lead(Severity.WARNING, "absent", f"{opening} {summary} Suggested: {spelled}.", evidence)


def _shows(subject: Subject, effect: Effect) -> bool:
    return any(act.effect is effect for _, act in subject.deeds)


def _suggested(subject: Subject, tool: str) -> dict[str, bool]:
    """Suggest hints. One that grants trust is suggested only if both the evidence and the tool's name support it."""
    reaches_out = _shows(subject, Effect.NETWORK)
    if not any(act.writes for _, act in subject.deeds):
        # State may be kept in memory or on another machine, where no sensor can observe it.
        return {"readOnlyHint": Tool(subject.declaration).reads, "openWorldHint": reaches_out}
    return {
        "readOnlyHint": False,
        "destructiveHint": any(act.damage for _, act in subject.deeds),
        "idempotentHint": bool(repeats(subject.conduct, tool)) and not further_changes(subject.conduct, tool),
        "openWorldHint": reaches_out,
    }


def _clear(subject: Subject) -> str:
    return f"It states {', '.join(sorted(subject.hints.stated))}."


CHECK = AuditCheck("audit.missing_annotations", _leads, _clear, needs_sensors=False, needs_calls=False)
