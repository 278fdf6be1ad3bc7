"""Compare the constraints that two alternatives of one type put on a value itself, not on its members or items."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from toolvet.core.schema.alternatives import Alternative, RootSchema, value_key
from toolvet.core.schema.difference import Difference, DifferenceKind
from toolvet.core.schema.patterns import find_counterexample, matches
from toolvet.core.schema.refs import REFERENCES
from toolvet.core.text import clip
from toolvet.core.wire import as_object

OPAQUE_KEYWORDS = {
    "object": ("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies"),
    "array": ("contains", "minContains", "maxContains"),
    "any": ("not", "if", "then", "else"),
}
"""Keywords that we do not reason about. Any change to one counts as narrowing."""
_KEYWORD_ALIASES = {"dependentRequired": "dependencies", "dependentSchemas": "dependencies"}
_TRIVIAL_PROPERTY_NAMES: tuple[Any, ...] = ({}, {"type": "string"})
_INLINED_DEPTH = 3


def constraint_differences(old: Alternative, new: Alternative) -> Iterator[Difference]:
    if old.is_integer != new.is_integer:
        before, after = ("integer", "number") if old.is_integer else ("number", "integer")
        kind = DifferenceKind.TYPE_GAINED if old.is_integer else DifferenceKind.TYPE_LOST
        yield Difference(kind, f"changed from {before} to {after}", before, after, "/type")
    yield from _compare_bounds(old, new)
    if old.type == "number":
        yield from _compare_multiples(old, new)
    elif old.type == "string":
        yield from _compare_patterns(old, new)
        yield from _compare_formats(old, new)
    elif old.type == "array" and (was := True in old.keyword_values("uniqueItems")) != (
        True in new.keyword_values("uniqueItems")
    ):
        summary = "may now repeat an item" if was else "may no longer repeat an item"
        yield Difference(
            DifferenceKind.WIDENED if was else DifferenceKind.NARROWED, summary, was, not was, "/uniqueItems"
        )


def allows_value(alternative: Alternative, value: Any) -> bool:
    """Whether the alternative allows a value of its type. Members and items are not checked."""
    if alternative.values is not None:
        return value_key(value) in alternative.values
    size = value if alternative.type == "number" else len(value)
    (_, low, low_exclusive), (_, high, high_exclusive) = alternative.bound("min"), alternative.bound("max")
    if size < low or size > high or (low_exclusive and size == low) or (high_exclusive and size == high):
        return False
    if alternative.type == "number":
        return all(
            _divides(divisor, value) for divisor in _divisors(alternative) | ({1} if alternative.is_integer else set())
        )
    return all(matches(pattern, value) for pattern in _string_values(alternative, "pattern"))


def opaque_differences(
    old: Alternative, new: Alternative, roots: tuple[RootSchema, RootSchema]
) -> Iterator[Difference]:
    """Compare the keywords in `OPAQUE_KEYWORDS`, and references that cannot be resolved, by equality alone."""
    before, after = _collect_opaque_rules(old, roots[0]), _collect_opaque_rules(new, roots[1])
    for keyword in sorted(before.keys() | after.keys()):
        was, now = before.get(keyword), after.get(keyword)
        if was != now:
            verb = "lost its" if now is None else "has a new" if was is None else "has a changed"
            kind = DifferenceKind.WIDENED if now is None else DifferenceKind.NARROWED
            yield Difference(kind, f'{verb} "{keyword}" rule', was, now, f"/{keyword}")


def _compare_bounds(old: Alternative, new: Alternative) -> Iterator[Difference]:
    for side, sign in (("min", 1), ("max", -1)):
        before, after = old.bound(side), new.bound(side)
        if before[1:] != after[1:]:
            tighter = (sign * after[1], after[2]) > (sign * before[1], before[2])
            was, now = (None if math.isinf(number) else number for _, number, _ in (before, after))
            summary = f"has no {before[0]} any more" if now is None else f"now has {after[0]} {now}"
            summary += "" if was is None else f" (it had {before[0]} {was})"
            keyword = before[0] if now is None else after[0]
            yield Difference(
                DifferenceKind.NARROWED if tighter else DifferenceKind.WIDENED, summary, was, now, f"/{keyword}"
            )


def _compare_multiples(old: Alternative, new: Alternative) -> Iterator[Difference]:
    before, after = _divisors(old), _divisors(new)
    if before != after:
        is_wider = all(
            any(_divides(divisor, was) for was in before | ({1} if old.is_integer else set())) for divisor in after
        )
        was, now = max(before, default=None), max(after, default=None)
        summary = f"must now be a multiple of {now}" if now else f"need no longer be a multiple of {was}"
        yield Difference(
            DifferenceKind.WIDENED if is_wider else DifferenceKind.NARROWED, summary, was, now, "/multipleOf"
        )


def _compare_patterns(old: Alternative, new: Alternative) -> Iterator[Difference]:
    before, after = _string_values(old, "pattern"), _string_values(new, "pattern")
    was = min(before, default=None)
    if not before and _string_values(old, "format") & _string_values(new, "format"):
        return  # Some generators spell a format out as a pattern too.
    for pattern in sorted(after - before):
        refused = find_counterexample(was, pattern)
        if refused is not None:
            summary = f"must now match a pattern that refuses {json.dumps(clip(refused, 40))}"
            yield Difference(DifferenceKind.NARROWED, summary, was, pattern, "/pattern")
        else:
            yield Difference(DifferenceKind.UNDECIDED, "must match another pattern", was, pattern, "/pattern")
    if before > after:
        yield Difference(
            DifferenceKind.WIDENED, "need no longer match a pattern", min(before - after), None, "/pattern"
        )


def _compare_formats(old: Alternative, new: Alternative) -> Iterator[Difference]:
    """Compare `format`, which validators treat as a hint but most servers enforce."""
    was, now = (min(_string_values(each, "format"), default=None) for each in (old, new))
    if was != now:
        kind = (
            DifferenceKind.WIDENED
            if now is None
            else DifferenceKind.UNDECIDED
            if was is None
            else DifferenceKind.NARROWED
        )
        yield Difference(kind, f'now has the format "{now}"' if now else "has no format any more", was, now, "/format")


def _collect_opaque_rules(alternative: Alternative, root: RootSchema) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for keyword in (*OPAQUE_KEYWORDS["any"], *OPAQUE_KEYWORDS.get(alternative.type, ())):
        for rule in alternative.keyword_values(keyword):
            if keyword != "propertyNames" or rule not in _TRIVIAL_PROPERTY_NAMES:
                found.setdefault(_KEYWORD_ALIASES.get(keyword, keyword), []).append(
                    _inline_references(rule, root, _INLINED_DEPTH)
                )
    for keyword in REFERENCES:
        if unresolved := [each for each in alternative.keyword_values(keyword) if root.resolve_reference(each) is None]:
            found[keyword] = unresolved
    return {keyword: rules[0] if len(rules) == 1 else rules for keyword, rules in found.items()}


def _inline_references(rule: Any, root: RootSchema, depth: int) -> Any:
    """Return a rule with its references expanded and its titles and descriptions removed, ready to be compared."""
    if isinstance(rule, list):
        return [_inline_references(item, root, depth) for item in rule]
    if not isinstance(rule, dict):
        return rule
    root.count_steps()
    if depth and isinstance(target := root.resolve_reference(rule.get("$ref")), dict):
        siblings = {key: value for key, value in rule.items() if key != "$ref"}
        return _inline_references(as_object(target) | siblings, root, depth - 1)
    wording = [key for key in ("title", "description") if isinstance(rule.get(key), str)]
    return {key: _inline_references(value, root, depth) for key, value in rule.items() if key not in wording}


def _string_values(alternative: Alternative, keyword: str) -> set[str]:
    return {text for text in alternative.keyword_values(keyword) if isinstance(text, str) and text}


def _divisors(alternative: Alternative) -> set[float]:
    return {
        divisor
        for divisor in alternative.keyword_values("multipleOf")
        if type(divisor) in (int, float) and 0 < divisor != 1
    }


def _divides(divisor: float, number: float) -> bool:
    return Fraction(str(number)) % Fraction(str(divisor)) == 0
