"""A closed-world tool reaches for the network, or any tool contacts a host that nobody named."""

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
            # A tool that talks only to its own database can fairly call that a closed world.
            severity, whose = (
                (Severity.WARNING, ", which its configuration names") if configured else (Severity.ERROR, "")
            )
            yield Lead.of(severity, f"closed {severity}", f"Declared closed-world, but it {act}{whose}.", window, act)
        elif not act.asked and not configured:
            message = f"{subject.who(window)} {act}, which neither a call nor the configuration named."
            yield Lead.of(Severity.WARNING, "unnamed", message, window, act)


def _clear(subject: Subject) -> str:
    hosts = sorted({act.subject for _, act in subject.deeds if act.effect is Effect.NETWORK})
    return f"It contacted only what was named: {', '.join(hosts)}." if hosts else "It did not use the network."


CHECK = AuditCheck("audit.undeclared_egress", _leads, _clear)
