"""The check for a closed-world tool that uses the network, and for contact with a host that the user did not name."""

from collections.abc import Iterator

from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence.acts import is_configured
from toolvet.dossier import Effect
from toolvet.results import Severity


def _leads(subject: Subject) -> Iterator[Lead]:
    for window, act in subject.deeds:
        if act.effect is not Effect.NETWORK:
            continue
        configured = is_configured(act.subject, window.run)
        if not subject.hints.open_world:
            # A tool that contacts only its own database may reasonably be declared closed-world.
            severity, whose = (
                (Severity.WARNING, ", which its configuration names") if configured else (Severity.ERROR, "")
            )
            yield Lead.of(severity, f"closed {severity}", f"Declared closed-world, but it {act}{whose}.", window, act)
        elif not act.asked and not configured:
            message = f"{subject.who(window)} {act}, which neither a call nor the configuration named."
            yield Lead.of(Severity.WARNING, "unnamed", message, window, act)


def _clear(subject: Subject) -> str:
    hosts = sorted({act.subject for _, act in subject.deeds if act.effect is Effect.NETWORK})
    return (
        f"It contacted only hosts that a call or the configuration named: {', '.join(hosts)}."
        if hosts
        else "It did not use the network."
    )


CHECK = AuditCheck("audit.undeclared_egress", _leads, _clear)
