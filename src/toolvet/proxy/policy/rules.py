"""Match rules to calls. Deny beats ask, ask beats allow, and a call that no rule allows is denied."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import structs

from toolvet.config import matches_tool
from toolvet.config.policy import PolicyRule
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Json
from toolvet.proxy.policy import uris
from toolvet.proxy.policy.call import STRICTNESS, CallSubject, PolicyCall, PolicyDecision, deny

_DEFAULT_REASONS = {"deny": "a rule denies it", "ask": "it needs a person's approval", "allow": ""}
DEFAULT_DENIAL = deny(DecisionGround.DEFAULT, "no rule allows it")


class CompiledRule(NamedTuple):
    """A rule that covers a call: the decision that it gives, and the condition that must hold for that."""

    decision: PolicyDecision
    condition: Condition | None

    @classmethod
    def of(cls, rule_id: str, rule: PolicyRule, condition: Condition | None) -> "CompiledRule":
        reason = rule.reason or _DEFAULT_REASONS[rule.effect]
        decision = PolicyDecision(rule.effect, DecisionGround.RULE, reason, rule_id, reads_only=rule.reads_only)
        return cls(decision, condition)


class MatchingRules:
    """All the rules that cover a call, strictest first."""

    def __init__(self, rules: Iterable[CompiledRule]) -> None:
        self.all = sorted(rules, key=lambda rule: (-STRICTNESS[rule.decision.effect], not rule.decision.reads_only))
        self._has_conditions = any(rule.condition for rule in self.all)

    def decide(self, call: PolicyCall) -> PolicyDecision:
        """Decide a call. A condition that cannot be evaluated denies it, even if another rule allows it."""
        if not self._has_conditions:
            return self.all[0].decision if self.all else DEFAULT_DENIAL
        values, first_match = call.variables(), None
        for decision, condition in self.all:
            try:
                if condition is None or condition.holds(values):
                    if decision.effect == "deny":
                        return decision
                    first_match = first_match or decision
            except ConditionError as error:
                return deny(DecisionGround.ERROR, f"its condition could not be evaluated: {error}", decision.rule)
        return first_match or DEFAULT_DENIAL

    def asking_rules(self, call: PolicyCall) -> list[str | None]:
        """Return the ids of all the rules that ask about a call which `decide` holds."""
        asking = (rule for rule in self.all if rule.decision.effect == "ask")
        return [
            decision.rule for decision, condition in asking if condition is None or condition.holds(call.variables())
        ]

    def may_pass(self, caller: Json | None = None) -> bool:
        """Whether some arguments could be allowed or held. Items for which none could are left out of lists.

        `caller` has the `identity` and the `claims`, which settle some conditions. Without it, any condition may hold.
        """
        may_pass = False
        for decision, condition in self.all:
            holds = True if condition is None else condition.outcome_given(caller) if caller else None
            if decision.effect == "deny" and holds:
                return False
            may_pass = may_pass or (decision.effect != "deny" and holds is not False)
        return may_pass


ALLOW_ALL = MatchingRules([CompiledRule(PolicyDecision("allow", DecisionGround.DEFAULT), None)])


class RulesUnderBasePolicy(MatchingRules):
    """A project's rules together with the base policy's.

    They are not one list, since a rule that asks lets a call through that no other rule allows.
    """

    def __init__(self, project: MatchingRules, base: MatchingRules) -> None:
        super().__init__([*base.all, *(() if project is ALLOW_ALL else project.all)])
        self._project = project
        self._base = MatchingRules([*base.all, *ALLOW_ALL.all])

    def decide(self, call: PolicyCall) -> PolicyDecision:
        if (base := self._base.decide(call)).effect == "deny":
            return base
        if (own := self._project.decide(call)).effect == "deny" or base.effect == "allow":
            return own
        return structs.replace(base, reads_only=base.reads_only or own.reads_only)

    def may_pass(self, caller: Json | None = None) -> bool:
        return self._base.may_pass(caller) and self._project.may_pass(caller)


def covers(rule: PolicyRule, server: str, subject: CallSubject, name: str) -> bool:
    """Whether a rule names this subject, ignoring identities. Raises `ValueError` for an ambiguous URI."""
    if rule.servers and not _matches_any(rule.servers, server):
        return False
    if not (rule.tools or rule.resources or rule.prompts or rule.methods or rule.server_requests):
        return subject in ("tool", "resource", "prompt")
    match subject:
        case "tool":
            return matches_tool(rule.tools or (), server, name)
        case "prompt":
            return matches_tool(rule.prompts or (), server, name)
        case "resource":
            return bool(rule.resources) and _covers_uri(rule, server, name)
        case "method":
            return _matches_any(rule.methods or (), name)
        case "server_request":
            return name in (rule.server_requests or ())


def covers_identity(rule: PolicyRule, identity: str) -> bool:
    return rule.identities is None or _matches_any(rule.identities, identity)


def split_resource(pattern: str) -> tuple[str, str]:
    """Split a resource pattern into a server pattern and a URI pattern."""
    server, _, uri = pattern.partition("/")
    return ("*", pattern) if pattern == "*" or server.endswith(":") else (server, uri)


def uri_patterns(rule: PolicyRule, server: str) -> list[str]:
    """List the patterns by which a rule matches the URIs of one server."""
    return [
        pattern
        for server_pattern, uri_pattern in map(split_resource, rule.resources or ())
        if fnmatchcase(server, server_pattern)
        for pattern in uris.pattern_forms(uri_pattern)
    ]


def _covers_uri(rule: PolicyRule, server: str, uri: str) -> bool:
    patterns = uri_patterns(rule, server)
    if not patterns or "*" in patterns:
        return bool(patterns)
    forms = uris.interpret(uri)
    if rule.effect != "deny" and not all(_matches_any(patterns, form) for form in forms.likely):
        # An `ask` can let a call through, so like an `allow` it must cover every likely interpretation.
        if rule.effect == "ask" and any(_matches_any(patterns, form) for form in forms.possible):
            raise ValueError("servers interpret it in different ways")
        return False
    return any(_matches_any(patterns, form) for form in forms.possible)


def _matches_any(patterns: Iterable[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
