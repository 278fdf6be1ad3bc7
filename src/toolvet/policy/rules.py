"""Match rules to calls. Deny beats ask, ask beats allow, and a call that no rule allows is denied."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from toolvet.conditions import Condition, ConditionError
from toolvet.config import matches
from toolvet.config.policy import Rule
from toolvet.policy import uris
from toolvet.policy.call import Call, Subject, Verdict, deny
from toolvet.trace.policy_events import Ground

_ORDER = {"deny": 0, "ask": 1, "allow": 2}
_REASONS = {"deny": "a rule denies it", "ask": "it needs a person's approval", "allow": ""}
NO_RULE = deny(Ground.DEFAULT, "no rule allows it")


class Clause(NamedTuple):
    """A rule that covers a call: the decision that it gives, and the condition that must hold for that."""

    verdict: Verdict
    condition: Condition | None

    @classmethod
    def of(cls, rule_id: str, rule: Rule, condition: Condition | None) -> "Clause":
        return cls(Verdict(rule.effect, Ground.RULE, rule.reason or _REASONS[rule.effect], rule_id), condition)


class Clauses:
    """All the rules that cover a call, strictest first."""

    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.all = sorted(clauses, key=lambda clause: _ORDER[clause.verdict.effect])
        self._conditional = any(clause.condition for clause in self.all)

    def decide(self, call: Call) -> Verdict:
        """Decide a call. A condition that cannot be evaluated denies it, even if another rule allows it."""
        if not self._conditional:
            return self.all[0].verdict if self.all else NO_RULE
        values, decided = call.variables(), None
        for verdict, condition in self.all:
            try:
                if condition is None or condition.holds(values):
                    if verdict.effect == "deny":
                        return verdict
                    decided = decided or verdict
            except ConditionError as error:
                return deny(Ground.ERROR, f"its condition could not be evaluated: {error}", verdict.rule)
        return decided or NO_RULE

    @property
    def may_pass(self) -> bool:
        """Whether some arguments could be allowed or held. Items for which none could are left out of lists."""
        always_denied = any(verdict.effect == "deny" and condition is None for verdict, condition in self.all)
        return not always_denied and any(verdict.effect != "deny" for verdict, _ in self.all)


def covers(rule: Rule, server: str, subject: Subject, name: str) -> bool:
    """Whether a rule names this subject, ignoring identities. Raises `ValueError` for an ambiguous URI."""
    if rule.servers and not _any(rule.servers, server):
        return False
    if not (rule.tools or rule.resources or rule.prompts or rule.methods or rule.server_requests):
        return subject in ("tool", "resource", "prompt")
    match subject:
        case "tool":
            return matches(rule.tools or (), server, name)
        case "prompt":
            return matches(rule.prompts or (), server, name)
        case "resource":
            return bool(rule.resources) and _covers_uri(rule, server, name)
        case "method":
            return _any(rule.methods or (), name)
        case "server_request":
            return name in (rule.server_requests or ())


def concerns(rule: Rule, identity: str) -> bool:
    return rule.identities is None or _any(rule.identities, identity)


def split_resource(pattern: str) -> tuple[str, str]:
    """Split a resource pattern into a server pattern and a URI pattern."""
    server, _, uri = pattern.partition("/")
    return ("*", pattern) if pattern == "*" or server.endswith(":") else (server, uri)


def _covers_uri(rule: Rule, server: str, uri: str) -> bool:
    halves = map(split_resource, rule.resources or ())
    patterns = [spelling for left, right in halves if fnmatchcase(server, left) for spelling in uris.spellings(right)]
    if not patterns or "*" in patterns:
        return bool(patterns)
    read = uris.readings(uri)
    if rule.effect != "deny" and not all(_any(patterns, reading) for reading in read.likely):
        # An `ask` can let a call through, so like an `allow` it must cover every likely interpretation.
        if rule.effect == "ask" and any(_any(patterns, reading) for reading in read.possible):
            raise ValueError("servers interpret it in different ways")
        return False
    return any(_any(patterns, reading) for reading in read.possible)


def _any(patterns: Iterable[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
