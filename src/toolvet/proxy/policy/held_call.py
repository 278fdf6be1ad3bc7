"""Describe a held call to the person who must approve it, and bind their grant to exactly that call."""

from toolvet.audit.dossier import Observation
from toolvet.config.base_policy import is_base_rule
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.proxy.policy.approvers import terms_for
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import digest_of
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.state.approvals import HeldCall

_EFFECT_PHRASES = {
    "write": "write",
    "delete": "delete",
    "spawn": "start programs",
    "network": "use the network",
    "secret_read": "read secrets",
}

_SERVICE_PHRASES = {
    "writes": "change a service",
    "reads": "read from a service",
    "unknown": "use a service, with an unknown effect",
}


def describe_held_call(assessed: AssessedCall, engine: PolicyEngine) -> HeldCall:
    call, task_binding = assessed.call, task_grant_binding(assessed, engine)
    # A flow rule's decision hides that the base policy asks too, and its terms must still apply.
    rule = next(filter(is_base_rule, _asking_rules(assessed, engine)), assessed.decision.rule)
    return HeldCall(
        server=call.server,
        subject=call.subject,
        tool=call.name,
        arguments=engine.masker.without_secrets(call.arguments),
        identity=call.identity,
        request=assessed.task.request and engine.masker.text(assessed.task.request),
        rule=rule,
        reason=engine.masker.text(assessed.decision.reason),
        audit=describe_observation(assessed.tool.observation if assessed.tool else None),
        undo=_describe_undo(assessed),
        policy=engine.policy.version,
        operations=_list_operations(assessed),
        approvers=terms_for(engine.policy, rule),
        task_grant_s=engine.settings.approvals.task_grant_s if task_binding else 0,
        task_binding=task_binding,
    )


def grant_binding(assessed: AssessedCall, version: str, probed_state: object) -> str:
    """Hash everything that a grant depends on. The grant can be used only while this hash stays the same."""
    call = assessed.call
    return digest_of(
        [
            call.identity,
            assessed.task.id,
            assessed.tool and assessed.tool.fingerprint,
            call.digest,
            version,
            probed_state,
        ]
    )


def task_grant_binding(assessed: AssessedCall, engine: PolicyEngine) -> str | None:
    """Hash what a grant for the rest of the task depends on. Returns None if this call needs a grant of its own.

    The hash covers the rules that ask, so a rule about large amounts still asks after a small one was granted. A flow
    rule objects to one call's data, and the base policy must not be widened, so neither allows such a grant.
    """
    call, rules = assessed.call, _asking_rules(assessed, engine)
    is_for_tool = call.subject == "tool" and assessed.decision.ground is DecisionGround.RULE and rules
    if not (is_for_tool and engine.settings.approvals.task_grant_s) or any(map(is_base_rule, rules)):
        return None
    fingerprint = assessed.tool and assessed.tool.fingerprint
    return digest_of(
        [call.identity, assessed.task.id, call.server, call.name, fingerprint, engine.policy.version, rules]
    )


def _asking_rules(assessed: AssessedCall, engine: PolicyEngine) -> list[str | None]:
    call = assessed.call
    return engine.policy.rules_for(call.server, call.subject, call.name, call.identity).matching.asking_rules(call)


def describe_observation(observation: Observation | None) -> str:
    """Say in words what the audit saw a tool do."""
    if observation is None:
        return "no approved audit covers it"
    if observation.doubts and not {"write", "delete"} & set(observation.effects):
        return f"it {observation.doubts[0]}"
    if observation.effects:
        phrases = (
            _SERVICE_PHRASES[observation.service]
            if effect == "network" and observation.service
            else _EFFECT_PHRASES[effect]
            for effect in observation.effects
        )
        return f"seen to {' and '.join(phrases)}{', destroying what was there' * observation.destroys}"
    if observation.service:
        return "its traffic with a service could not be read"
    if not observation.exercised:
        return "the audit never got it to work"
    return "seen only to read" if observation.sensed else "it worked, but no sensor saw its effects"


def _list_operations(assessed: AssessedCall) -> tuple[str, ...]:
    observation = assessed.tool.observation if assessed.tool else None
    seen = observation.operations if observation else ()
    return tuple(each.operation for each in seen if each.effect == "reads" or not assessed.reads_only)


def _describe_undo(assessed: AssessedCall) -> str:
    if not assessed.is_write:
        return "it is not known to change anything"
    if undo := assessed.facts.compensation:
        return f"yes, a person can trigger {assessed.call.server}/{undo.tool}"
    return "no, as no compensation is declared for it"
