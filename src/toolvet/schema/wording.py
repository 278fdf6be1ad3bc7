"""Compare the annotations of two schemas, such as descriptions and defaults, all of which a model reads."""

import re
from collections.abc import Iterator
from typing import Any

from toolvet.schema.alternatives import KEYWORDS_OF, Alternative, value_key
from toolvet.schema.constraints import OPAQUE
from toolvet.schema.difference import Difference, Kind
from toolvet.schema.refs import REFERENCES, escape

_STRUCTURAL = frozenset().union(
    *KEYWORDS_OF.values(),
    *OPAQUE.values(),
    REFERENCES,
    ("$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions", "discriminator"),
    ("type", "nullable", "enum", "const", "format", "allOf", "anyOf", "oneOf"),
    ("unevaluatedItems", "unevaluatedProperties"),
)
# Generators make titles from the names of fields and classes, and other generators leave them out.
_MADE_UP_TITLE = re.compile(r"[\w\[\], -]{1,64}")
_MOST_TITLE_WORDS = 5


def wording_differences(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    before, after = _said(old), _said(new)
    for keyword in sorted(before.keys() | after.keys()):
        was, now = before.get(keyword, {}), after.get(keyword, {})
        # Inlining a reference drops the annotations that outer ones override, which is not a change.
        if now.keys() <= was.keys() and (now or not was) and _overriding(old, keyword) == _overriding(new, keyword):
            continue
        verb = "has a changed" if was and now else "has a new" if now else "lost its"
        kind = Kind.DEFAULT if keyword == "default" and was and now else Kind.WORDING
        yield Difference(kind, f"{verb} {keyword}", _shown(was), _shown(now), f"/{escape(keyword)}")


def has_default(alternatives: list[Alternative]) -> bool:
    return any(alternative.said("default") for alternative in alternatives)


def _said(alternatives: list[Alternative]) -> dict[str, dict[str, Any]]:
    said: dict[str, dict[str, Any]] = {}
    for part in {id(part): part for alternative in alternatives for part in alternative.parts}.values():
        for keyword, value in part.items():
            if _says_something(keyword, value):
                said.setdefault(keyword, {})[value_key(value)] = value
    return said


def _overriding(alternatives: list[Alternative], keyword: str) -> set[str]:
    outermost = (value for alternative in alternatives for value in alternative.said(keyword)[:1])
    return {value_key(value) for value in outermost if _says_something(keyword, value)}


def _says_something(keyword: str, value: Any) -> bool:
    if keyword == "title" and isinstance(value, str):
        return bool(value) and not (_MADE_UP_TITLE.fullmatch(value) and len(value.split()) <= _MOST_TITLE_WORDS)
    return keyword not in _STRUCTURAL and value is not None and (keyword == "default" or bool(value))


def _shown(values: dict[str, Any]) -> Any:
    listed = list(values.values())
    if len(listed) > 1:
        return "\n".join(listed) if all(isinstance(each, str) for each in listed) else listed
    return listed[0] if listed else None
