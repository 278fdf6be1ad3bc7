"""Which rules apply to a call, and what they say. Deny beats ask beats allow, and what none allows is denied."""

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
    """A rule that covers a call, but for its condition."""

    verdict: Verdict
    condition: Condition | None

    @classmethod
    def of(cls, rule_id: str, rule: Rule, condition: Condition | None) -> "Clause":
        return cls(Verdict(rule.effect, Ground.RULE, rule.reason or _REASONS[rule.effect], rule_id), condition)


class Clauses:
    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.all = sorted(clauses, key=lambda clause: _ORDER[clause.verdict.effect])
        self._conditional = any(clause.condition for clause in self.all)

    def decide(self, call: Call) -> Verdict:
        """Every condition is evaluated, because one that fails refuses the call whatever the others say."""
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
        """Whether some arguments could get through. What never can is left out of lists."""
        always_denied = any(verdict.effect == "deny" and condition is None for verdict, condition in self.all)
        return not always_denied and any(verdict.effect != "deny" for verdict, _ in self.all)


def covers(rule: Rule, server: str, subject: Subject, name: str) -> bool:
    """Whoever asks. Raises `ValueError` for a URI that is open to several readings."""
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
    """The pattern of its server, and that of its URI."""
    server, _, uri = pattern.partition("/")
    return ("*", pattern) if pattern == "*" or server.endswith(":") else (server, uri)


def _covers_uri(rule: Rule, server: str, uri: str) -> bool:
    halves = map(split_resource, rule.resources or ())
    patterns = [spelling for left, right in halves if fnmatchcase(server, left) for spelling in uris.spellings(right)]
    if not patterns or "*" in patterns:
        return bool(patterns)
    read = uris.readings(uri)
    if rule.effect != "deny" and not all(_any(patterns, reading) for reading in read.likely):
        # An `ask` opens the way as an `allow` does, so it too must cover every likely reading.
        if rule.effect == "ask" and any(_any(patterns, reading) for reading in read.possible):
            raise ValueError("servers differ on what it names")
        return False
    return any(_any(patterns, reading) for reading in read.possible)


def _any(patterns: Iterable[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
