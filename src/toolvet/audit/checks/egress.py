"""The check for a closed-world tool that uses the network, and for contact with a host that the user did not name."""

from collections.abc import Iterator

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.extraction import is_configured_host
from toolvet.core.results import Severity


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for window, action in subject.actions:
        if action.effect is not Effect.NETWORK:
            continue
        configured = is_configured_host(action.target, window.run)
        if not subject.hints.open_world:
            # A tool that contacts only its own database may reasonably be declared closed-world.
            severity, suffix = (
                (Severity.WARNING, ", which its configuration names") if configured else (Severity.ERROR, "")
            )
            yield CandidateFinding.for_action(
                severity, f"closed {severity}", f"Declared closed-world, but it {action}{suffix}.", window, action
            )
        elif not action.asked and not configured:
            message = f"{subject.describe_actor(window)} {action}, which neither a call nor the configuration named."
            yield CandidateFinding.for_action(Severity.WARNING, "unnamed", message, window, action)


def _no_finding_message(subject: AuditSubject) -> str:
    hosts = sorted({action.target for _, action in subject.actions if action.effect is Effect.NETWORK})
    return (
        f"It contacted only hosts that a call or the configuration named: {', '.join(hosts)}."
        if hosts
        else "It did not use the network."
    )


CHECK = AuditCheck("audit.undeclared_egress", _find_candidates, _no_finding_message)
