"""Compare the constraints that two alternatives of one type put on a value itself, not on its members or items."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from toolvet.schema.alternatives import Alternative, Document, value_key
from toolvet.schema.difference import Difference, Kind
from toolvet.schema.patterns import counterexample, matches
from toolvet.schema.refs import REFERENCES
from toolvet.text import clip
from toolvet.wire import as_object

OPAQUE = {
    "object": ("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies"),
    "array": ("contains", "minContains", "maxContains"),
    "any": ("not", "if", "then", "else"),
}
"""Keywords that we do not reason about. Any change to one counts as narrowing."""
_SAME_AS = {"dependentRequired": "dependencies", "dependentSchemas": "dependencies"}
_SAYS_NOTHING: tuple[Any, ...] = ({}, {"type": "string"})
_INLINED_DEPTH = 3


def constraint_differences(old: Alternative, new: Alternative) -> Iterator[Difference]:
    if old.whole != new.whole:
        before, after = ("integer", "number") if old.whole else ("number", "integer")
        kind = Kind.TYPE_GAINED if old.whole else Kind.TYPE_LOST
        yield Difference(kind, f"changed from {before} to {after}", before, after, "/type")
    yield from _bounds(old, new)
    if old.type == "number":
        yield from _multiples(old, new)
    elif old.type == "string":
        yield from _patterns(old, new)
        yield from _formats(old, new)
    elif old.type == "array" and (was := True in old.said("uniqueItems")) != (True in new.said("uniqueItems")):
        what = "may now repeat an item" if was else "may no longer repeat an item"
        yield Difference(Kind.WIDENED if was else Kind.NARROWED, what, was, not was, "/uniqueItems")


def admits(alternative: Alternative, value: Any) -> bool:
    """Whether the alternative allows a value of its type. Members and items are not checked."""
    if alternative.values is not None:
        return value_key(value) in alternative.values
    size = value if alternative.type == "number" else len(value)
    (_, low, above), (_, high, below) = alternative.bound("min"), alternative.bound("max")
    if size < low or size > high or (above and size == low) or (below and size == high):
        return False
    if alternative.type == "number":
        return all(_divides(step, value) for step in _steps(alternative) | ({1} if alternative.whole else set()))
    return all(matches(pattern, value) for pattern in _texts(alternative, "pattern"))


def opaque_differences(
    old: Alternative, new: Alternative, documents: tuple[Document, Document]
) -> Iterator[Difference]:
    """Compare the keywords in `OPAQUE`, and references that cannot be resolved, by equality alone."""
    before, after = _opaque(old, documents[0]), _opaque(new, documents[1])
    for keyword in sorted(before.keys() | after.keys()):
        was, now = before.get(keyword), after.get(keyword)
        if was != now:
            verb = "lost its" if now is None else "has a new" if was is None else "has a changed"
            kind = Kind.WIDENED if now is None else Kind.NARROWED
            yield Difference(kind, f'{verb} "{keyword}" rule', was, now, f"/{keyword}")


def _bounds(old: Alternative, new: Alternative) -> Iterator[Difference]:
    for side, sign in (("min", 1), ("max", -1)):
        before, after = old.bound(side), new.bound(side)
        if before[1:] != after[1:]:
            tighter = (sign * after[1], after[2]) > (sign * before[1], before[2])
            was, now = (None if math.isinf(number) else number for _, number, _ in (before, after))
            what = f"has no {before[0]} any more" if now is None else f"now has {after[0]} {now}"
            what += "" if was is None else f" (it had {before[0]} {was})"
            keyword = before[0] if now is None else after[0]
            yield Difference(Kind.NARROWED if tighter else Kind.WIDENED, what, was, now, f"/{keyword}")


def _multiples(old: Alternative, new: Alternative) -> Iterator[Difference]:
    before, after = _steps(old), _steps(new)
    if before != after:
        kept = all(any(_divides(step, was) for was in before | ({1} if old.whole else set())) for step in after)
        was, now = max(before, default=None), max(after, default=None)
        what = f"must now be a multiple of {now}" if now else f"need no longer be a multiple of {was}"
        yield Difference(Kind.WIDENED if kept else Kind.NARROWED, what, was, now, "/multipleOf")


def _patterns(old: Alternative, new: Alternative) -> Iterator[Difference]:
    before, after = _texts(old, "pattern"), _texts(new, "pattern")
    was = min(before, default=None)
    if not before and _texts(old, "format") & _texts(new, "format"):
        return  # Some generators spell a format out as a pattern too.
    for pattern in sorted(after - before):
        refused = counterexample(was, pattern)
        if refused is not None:
            what = f"must now match a pattern that refuses {json.dumps(clip(refused, 40))}"
            yield Difference(Kind.NARROWED, what, was, pattern, "/pattern")
        else:
            yield Difference(Kind.UNDECIDED, "must match another pattern", was, pattern, "/pattern")
    if before > after:
        yield Difference(Kind.WIDENED, "need no longer match a pattern", min(before - after), None, "/pattern")


def _formats(old: Alternative, new: Alternative) -> Iterator[Difference]:
    """Compare `format`, which validators treat as a hint but most servers enforce."""
    was, now = (min(_texts(each, "format"), default=None) for each in (old, new))
    if was != now:
        kind = Kind.WIDENED if now is None else Kind.UNDECIDED if was is None else Kind.NARROWED
        yield Difference(kind, f'now has the format "{now}"' if now else "has no format any more", was, now, "/format")


def _opaque(alternative: Alternative, document: Document) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for keyword in (*OPAQUE["any"], *OPAQUE.get(alternative.type, ())):
        for rule in alternative.said(keyword):
            if keyword != "propertyNames" or rule not in _SAYS_NOTHING:
                found.setdefault(_SAME_AS.get(keyword, keyword), []).append(_inlined(rule, document, _INLINED_DEPTH))
    for keyword in REFERENCES:
        if elsewhere := [each for each in alternative.said(keyword) if document.target(each) is None]:
            found[keyword] = elsewhere
    return {keyword: rules[0] if len(rules) == 1 else rules for keyword, rules in found.items()}


def _inlined(rule: Any, document: Document, depth: int) -> Any:
    """Return a rule with its references expanded and its titles and descriptions removed, ready to be compared."""
    if isinstance(rule, list):
        return [_inlined(item, document, depth) for item in rule]
    if not isinstance(rule, dict):
        return rule
    document.spend()
    if depth and isinstance(target := document.target(rule.get("$ref")), dict):
        beside = {key: value for key, value in rule.items() if key != "$ref"}
        return _inlined(as_object(target) | beside, document, depth - 1)
    wording = [key for key in ("title", "description") if isinstance(rule.get(key), str)]
    return {key: _inlined(value, document, depth) for key, value in rule.items() if key not in wording}


def _texts(alternative: Alternative, keyword: str) -> set[str]:
    return {text for text in alternative.said(keyword) if isinstance(text, str) and text}


def _steps(alternative: Alternative) -> set[float]:
    return {step for step in alternative.said("multipleOf") if type(step) in (int, float) and 0 < step != 1}


def _divides(step: float, number: float) -> bool:
    return Fraction(str(number)) % Fraction(str(step)) == 0
