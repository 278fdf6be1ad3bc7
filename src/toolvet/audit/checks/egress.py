"""The check for contact with a host that is not the server's own service and that the user did not name."""

from collections.abc import Iterator

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence.attribution import Occurrence
from toolvet.core.results import Severity
from toolvet.core.wire.hosts import is_loopback

_LOOPBACK_ADVICE = (
    " If that is its own service, put the URL with its port under `env`, and a stand-in will answer there."
)


def _contacts(subject: AuditSubject) -> list[Occurrence]:
    return [(window, action) for window, action in subject.actions if action.is_contact]


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    for window, action in _contacts(subject):
        if action.target in subject.service_hosts:  # A closed world is a closed domain, which a service can be.
            continue
        advice = _LOOPBACK_ADVICE if is_loopback(action.target) and not action.asked else ""
        if not subject.hints.open_world:
            message = f"Declared closed-world, but it {action}.{advice}"
            yield CandidateFinding.for_action(Severity.ERROR, "closed", message, window, action)
        elif not action.asked:
            message = f"{subject.describe_actor(window)} {action}, which neither a call nor the configuration named."
            message += advice
            yield CandidateFinding.for_action(Severity.WARNING, "unnamed", message, window, action)


def _no_finding_message(subject: AuditSubject) -> str:
    if subject.tool is None and (service := subject.service_hosts.contacted):
        return f"Its own service is {', '.join(service)}. Outside its calls, it contacted no other host."
    if hosts := sorted({action.target for _, action in _contacts(subject)}):
        return f"It contacted only its own service and hosts that a call named: {', '.join(hosts)}."
    return "It did not use the network."


CHECK = AuditCheck("audit.undeclared_egress", _find_candidates, _no_finding_message)
