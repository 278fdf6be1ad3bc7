"""Compare the annotations of two schemas, such as descriptions and defaults, all of which a model reads."""

import re
from collections.abc import Iterator
from typing import Any

from toolvet.core.schema.alternatives import KEYWORDS_BY_TYPE, Alternative, value_key
from toolvet.core.schema.constraints import OPAQUE_KEYWORDS
from toolvet.core.schema.difference import Difference, DifferenceKind
from toolvet.core.schema.refs import REFERENCES, escape

_STRUCTURAL_KEYWORDS = frozenset().union(
    *KEYWORDS_BY_TYPE.values(),
    *OPAQUE_KEYWORDS.values(),
    REFERENCES,
    ("$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions", "discriminator"),
    ("type", "nullable", "enum", "const", "format", "allOf", "anyOf", "oneOf"),
    ("unevaluatedItems", "unevaluatedProperties"),
)
# Generators make titles from the names of fields and classes, and other generators leave them out.
_GENERATED_TITLE = re.compile(r"[\w\[\], -]{1,64}")
_MAX_TITLE_WORDS = 5


def wording_differences(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    before, after = _collect_annotations(old), _collect_annotations(new)
    for keyword in sorted(before.keys() | after.keys()):
        was, now = before.get(keyword, {}), after.get(keyword, {})
        # Inlining a reference drops the annotations that outer ones override, which is not a change.
        if (
            now.keys() <= was.keys()
            and (now or not was)
            and _outermost_values(old, keyword) == _outermost_values(new, keyword)
        ):
            continue
        verb = "has a changed" if was and now else "has a new" if now else "lost its"
        kind = DifferenceKind.DEFAULT if keyword == "default" and was and now else DifferenceKind.WORDING
        yield Difference(kind, f"{verb} {keyword}", _format_values(was), _format_values(now), f"/{escape(keyword)}")


def has_default(alternatives: list[Alternative]) -> bool:
    return any(alternative.keyword_values("default") for alternative in alternatives)


def _collect_annotations(alternatives: list[Alternative]) -> dict[str, dict[str, Any]]:
    annotations: dict[str, dict[str, Any]] = {}
    for part in {id(part): part for alternative in alternatives for part in alternative.parts}.values():
        for keyword, value in part.items():
            if _is_meaningful(keyword, value):
                annotations.setdefault(keyword, {})[value_key(value)] = value
    return annotations


def _outermost_values(alternatives: list[Alternative], keyword: str) -> set[str]:
    outermost = (value for alternative in alternatives for value in alternative.keyword_values(keyword)[:1])
    return {value_key(value) for value in outermost if _is_meaningful(keyword, value)}


def _is_meaningful(keyword: str, value: Any) -> bool:
    if keyword == "title" and isinstance(value, str):
        return bool(value) and not (_GENERATED_TITLE.fullmatch(value) and len(value.split()) <= _MAX_TITLE_WORDS)
    return keyword not in _STRUCTURAL_KEYWORDS and value is not None and (keyword == "default" or bool(value))


def _format_values(values: dict[str, Any]) -> Any:
    listed = list(values.values())
    if len(listed) > 1:
        return "\n".join(listed) if all(isinstance(each, str) for each in listed) else listed
    return listed[0] if listed else None
