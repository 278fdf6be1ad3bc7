"""Describe a held call to the person who must approve it, and bind their grant to exactly that call."""

from toolvet.dossier import Observation
from toolvet.policy.call import digest_of
from toolvet.policy.case import Case
from toolvet.policy.judge import Judge
from toolvet.policy.state.approvals import Action

_EFFECTS = {
    "write": "write",
    "delete": "delete",
    "spawn": "start programs",
    "network": "use the network",
    "secret_read": "read secrets",
}


def action_of(case: Case, judge: Judge) -> Action:
    call = case.call
    return Action(
        server=call.server,
        subject=call.subject,
        tool=call.name,
        arguments=judge.masker.without_secrets(call.arguments),
        identity=call.identity,
        request=case.task.request and judge.masker.text(case.task.request),
        rule=case.verdict.rule,
        reason=judge.masker.text(case.verdict.reason),
        audit=what_was_seen(case.tool.audited if case.tool else None),
        undo=_undo(case),
        policy=judge.rulebook.version,
    )


def binding_of(case: Case, version: str, probed_state: object) -> str:
    """Hash everything that a grant depends on. The grant can be used only while this hash stays the same."""
    call = case.call
    return digest_of(
        [call.identity, case.task.id, case.tool and case.tool.fingerprint, call.digest, version, probed_state]
    )


def what_was_seen(seen: Observation | None) -> str:
    """Say in words what the audit saw a tool do."""
    if seen is None:
        return "no approved audit covers it"
    if seen.effects:
        destroys = ", destroying what was there" if seen.destroys else ""
        return f"seen to {' and '.join(_EFFECTS[effect] for effect in seen.effects)}{destroys}"
    if not seen.exercised:
        return "the audit never got it to work"
    return "seen only to read" if seen.sensed else "it worked, but no sensor saw its effects"


def _undo(case: Case) -> str:
    if not case.writes:
        return "it is not known to change anything"
    if undo := case.facts.compensation:
        return f"yes, a person can trigger {case.call.server}/{undo.tool}"
    return "no, as no compensation is declared for it"
