"""Find the ways in which one policy may allow more than another. When in doubt, a change counts as loosening."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import json, structs

from toolvet.config.policy import Budgets, Effect, Policy, PolicyRule, ReplySettings
from toolvet.core.text import one_line

_SELECTORS = ("tools", "resources", "prompts", "methods", "server_requests")
_STRICTNESS: dict[Effect, int] = {"allow": 0, "ask": 1, "deny": 2}
_WILDCARD = re.compile(r"[*?\[]")


class Clause(NamedTuple):
    """What a rule says about one of its patterns."""

    effect: Effect
    selector: str
    pattern: str
    conditions: tuple[object, ...]
    """The rule's `servers`, `identities` and `when`. Each narrows the clause unless it is None."""
    reads_only: bool = False

    def includes(self, other: "Clause") -> bool:
        """Say whether this clause surely applies to every call to which `other` applies."""
        prefix = self.pattern.removesuffix("*")
        is_wider = prefix != self.pattern and not _WILDCARD.search(prefix) and other.pattern.startswith(prefix)
        return (
            self.selector == other.selector
            and (is_wider or self.pattern == other.pattern)
            and all(mine in (None, theirs) for mine, theirs in zip(self.conditions, other.conditions, strict=True))
        )

    def may_overlap(self, other: "Clause") -> bool:
        if "servers" in (self.selector, other.selector) or self.selector == other.selector == "resources":
            return True
        mine, theirs = (_WILDCARD.split(clause.pattern)[0] for clause in (self, other))
        is_bare = "/" not in self.pattern or "/" not in other.pattern
        return self.selector == other.selector and (is_bare or mine.startswith(theirs) or theirs.startswith(mine))

    def describe(self, patterns: Iterable[str]) -> str:
        """Describe the clauses that differ from this one only in having these patterns."""
        parts = [f"{self.selector} {', '.join(one_line(pattern, 300) for pattern in patterns)}"]
        for word, value in zip(("of", "for", "when"), self.conditions, strict=True):
            if value:
                parts.append(one_line(f"{word} {', '.join(value) if isinstance(value, tuple) else value}", 300))
        return " ".join(parts)


def find_loosenings(old: Policy | None, new: Policy | None) -> list[str]:
    """Describe each change from `old` to `new` that may let something through without a person's approval."""
    if old is None or new is None:
        return ["the policy was removed, so everything is allowed"] * (old is not None)
    changed = [name for name in Policy.__struct_fields__ if _loosens(name, getattr(old, name), getattr(new, name))]
    return [
        *_grouped(_loosened_rules(_clauses(old.rules), _clauses(new.rules))),
        *(
            f"`policy.{name}` changed from {_show(getattr(old, name))} to {_show(getattr(new, name))}"
            for name in changed
        ),
    ]


def _clauses(rules: tuple[PolicyRule, ...]) -> list[Clause]:
    clauses = []
    for rule in rules:
        selected = [(selector, pattern) for selector in _SELECTORS for pattern in getattr(rule, selector) or ()]
        conditions = (rule.servers if selected else None, rule.identities, rule.when)
        selected = selected or [("servers", server) for server in rule.servers or ()]
        clauses += [
            Clause(rule.effect, selector, pattern, conditions, rule.reads_only) for selector, pattern in selected
        ]
    return clauses


def _grouped(changes: Iterable[tuple[str, Clause]]) -> list[str]:
    """Write one sentence for all patterns that changed in the same way."""
    groups: dict[tuple[str, Clause], dict[str, None]] = {}
    for sentence, clause in changes:
        groups.setdefault((sentence, clause._replace(pattern="")), {})[clause.pattern] = None
    return [sentence.format(clause.describe(patterns)) for (sentence, clause), patterns in groups.items()]


def _loosened_rules(old: list[Clause], new: list[Clause]) -> Iterator[tuple[str, Clause]]:
    """Yield each change as a sentence with a gap, and the clause that fills it."""
    for clause in new:
        wider = (each for each in old if each.effect == "allow" and each.reads_only <= clause.reads_only)
        if clause.effect == "allow" and not any(each.includes(clause) for each in wider):
            yield "a rule allows {}", clause
    for clause in old:
        strictness = _STRICTNESS[clause.effect]
        is_kept = any(_STRICTNESS[each.effect] >= strictness and each.includes(clause) for each in new)
        # A call that no rule covers is denied, so losing a clause matters only if a milder one takes its place.
        if not is_kept and any(_STRICTNESS[each.effect] < strictness and each.may_overlap(clause) for each in new):
            yield f"no rule {'denies' if clause.effect == 'deny' else 'asks about'} {{}} any more", clause
        limits = (each for each in new if each.reads_only or each.effect == "deny")
        others = (each for each in new if not each.reads_only and each.effect != "deny")
        if (
            clause.reads_only
            and not any(each.includes(clause) for each in limits)
            and any(map(clause.may_overlap, others))
        ):
            yield "no rule limits {} to reads any more", clause


def _loosens(name: str, old: Any, new: Any) -> bool:
    if name == "tools":  # Of several patterns that match a tool, the last wins.
        return list(old.items()) != list(new.items())
    if old == new or name in ("rules", "examples", "refusal"):
        return False
    if name == "require_dossier":
        return not set(old) <= set(new)
    if name == "unconfined":
        return not set(new) <= set(old)
    if name == "unapproved_operations":
        return bool(new == "ask")
    if name == "ask_in_host":
        return bool(new)
    if name == "approvals":
        return bool(structs.replace(old, wait_s=new.wait_s) != new)
    if isinstance(old, Budgets | ReplySettings):
        return not all(map(_is_as_strict, structs.astuple(old), structs.astuple(new)))
    return not (name == "flow" and old is None)


def _is_as_strict(old: Any, new: Any) -> bool:
    """Compare two values of a limit, a switch that turns a check on, or a list of budgets."""
    if old is None or isinstance(old, bool):
        return not old or bool(new)
    return all(each in new for each in old) if isinstance(old, tuple) else new is not None and new <= old


def _show(value: object) -> str:
    return one_line(json.encode(value).decode(), 300)
