"""Find how two schemas differ in the values that they allow and in their wording. Equivalent schemas do not differ."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from toolvet.core.schema.alternatives import TYPES, Alternative, RootSchema, Subschemas
from toolvet.core.schema.constraints import allows_value, constraint_differences, opaque_differences
from toolvet.core.schema.difference import Difference, DifferenceKind
from toolvet.core.schema.refs import UnusableSchema, escape
from toolvet.core.schema.renames import likely_renames, similarity
from toolvet.core.schema.wording import has_default, wording_differences
from toolvet.core.text import clip
from toolvet.core.wire import as_object

MAX_DEPTH = 64
MAX_DIFFERENCES = 50
"""The most differences kept of each kind, since a change to a shared definition shows wherever that is used."""
_NARROWING_KINDS = (
    DifferenceKind.TYPE_LOST,
    DifferenceKind.RETYPED,
    DifferenceKind.NARROWED,
    DifferenceKind.REMOVED,
    DifferenceKind.REQUIRED,
)

_REFERENCE_KEYWORDS = frozenset({"$ref", "$defs", "definitions", "$schema"})


def diff_schemas(old: Any, new: Any, *, default_makes_optional: bool = True) -> list[Difference]:
    """Return the differences between two schemas.

    Raises `UnusableSchema` if comparing them exceeds a limit. With `default_makes_optional`, a required member that
    has a default counts as optional.
    """
    return _SchemaComparison(old, new, default_makes_optional).compare((old,), (new,))


class _SchemaComparison:
    """One comparison of two schemas. It caches the result for each pair of subschemas, so that cycles end."""

    def __init__(self, old: Any, new: Any, default_makes_optional: bool) -> None:
        self._old, self._new = RootSchema(old), RootSchema(new)
        self._default_makes_optional = default_makes_optional
        self._cache: dict[tuple[object, object], list[Difference]] = {}
        self._depth = 0

    def compare(self, old: Subschemas, new: Subschemas) -> list[Difference]:
        before, after = self._old.alternatives(old), self._new.alternatives(new)
        key = _cache_key(before), _cache_key(after)
        if key not in self._cache:
            if self._depth > MAX_DEPTH:
                raise UnusableSchema("limit", f"it is nested deeper than the limit of {MAX_DEPTH} levels")
            self._cache[key] = []  # A cycle back to this pair adds no further differences.
            self._depth += 1
            self._cache[key] = _limit_per_kind(self._compare_unions(before, after))
            self._depth -= 1
        return self._cache[key]

    def _compare_unions(self, old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
        yield from _compare_types(old, new)
        for name in TYPES:
            before, after = ([each for each in side if each.type == name] for side in (old, new))
            if before and after:
                yield from _compare_enums(before, after)
                yield from self._compare_best_matches(
                    *([a for a in side if a.values is None] for side in (before, after))
                )
        yield from wording_differences(old, new)

    def _compare_best_matches(self, old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
        """Compare each old alternative with the new alternative that differs from it least."""
        if not old or not new:
            return
        unmatched = set(range(len(new)))
        for before in old:
            candidates = [list(self._compare_alternatives(before, after)) for after in new]
            best = min(range(len(new)), key=lambda index: _distance(candidates[index]))
            unmatched -= {best, *(index for index, found in enumerate(candidates) if not found)}
            yield from candidates[best]
        for index in sorted(unmatched):
            yield Difference(
                DifferenceKind.WIDENED, f"allows another form of {new[index].type}", None, new[index].parts[-1]
            )

    def _compare_alternatives(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        self._new.count_steps()
        yield from constraint_differences(old, new)
        yield from opaque_differences(old, new, (self._old, self._new))
        if old.type == "object":
            yield from self._compare_members(old, new)
            yield from self._compare_additional_members(old, new)
        elif old.type == "array":
            length = max(old.tuple_length, new.tuple_length)
            for index in range(length + 1):
                if index < min(old.bound("max")[1], new.bound("max")[1]):
                    prefix = ("/items", "[]") if index == length else (f"/prefixItems/{index}", f"[{index}]")
                    yield from (found.with_prefix(*prefix) for found in self.compare(old.item(index), new.item(index)))

    def _compare_members(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        removed, added = old.members.keys() - new.members.keys(), new.members.keys() - old.members.keys()
        renames = likely_renames(
            removed, added, lambda was, now: self._content_similarity(old.members[was], new.members[now])
        )
        for name in sorted({*old.members, *new.members, *old.required, *new.required}):
            found: list[Difference] = []
            if name in removed:
                summary = f'is gone, probably renamed to "{renames[name]}"' if name in renames else "is gone"
                renamed = {renames[name]: new.members[renames[name]][0]} if name in renames else None
                found = [Difference(DifferenceKind.REMOVED, summary, old.members[name][0], renamed)]
            elif name not in renames.values():
                found = self._compare_member(name, old, new)
            yield from (each.with_prefix(f"/properties/{escape(name)}", f".{name}") for each in found)

    def _compare_member(self, name: str, old: Alternative, new: Alternative) -> list[Difference]:
        was, now = self._is_required(self._old, old, name), self._is_required(self._new, new, name)
        if name in new.members and name not in old.members:
            kind, summary = (
                (DifferenceKind.REQUIRED, "is new and required")
                if now and not was
                else (DifferenceKind.ADDED, "is new")
            )
            return [Difference(kind, summary, None, new.members[name][0])]
        found = self.compare(old.members.get(name, ()), new.members.get(name, ()))
        if was == now:
            return found
        if now:
            return [Difference(DifferenceKind.REQUIRED, "is now required", "optional", "required"), *found]
        return [Difference(DifferenceKind.OPTIONAL, "is no longer required", "required", "optional"), *found]

    def _is_required(self, root: RootSchema, owner: Alternative, name: str) -> bool:
        if name not in owner.required:
            return False
        return not (self._default_makes_optional and has_default(root.alternatives(owner.members.get(name, ()))))

    def _compare_additional_members(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        was_open, is_open = (
            self._old.alternatives(old.additional_members),
            self._new.alternatives(new.additional_members),
        )
        pointer = "/additionalProperties"
        if was_open and is_open:
            yield from (
                each.with_prefix(pointer, ".*") for each in self.compare(old.additional_members, new.additional_members)
            )
        elif was_open:
            # Callers could rely on undeclared members only if the schema allowed them explicitly or declared none.
            was_explicit = old.additional_members or not (old.keyword_values("properties") or self._depth == 1)
            kind = DifferenceKind.NARROWED if was_explicit else DifferenceKind.UNDECIDED
            yield Difference(kind, "no longer allows undeclared members", True, False, pointer)
        elif is_open:
            yield Difference(DifferenceKind.ADDED, "now allows undeclared members", False, True, pointer)

    def _content_similarity(self, old: Subschemas, new: Subschemas) -> float:
        same_types = _type_names(self._old.alternatives(old)) == _type_names(self._new.alternatives(new))
        was, now = (str(as_object(parts[0]).get("description", "")) for parts in (old, new))
        return 0.45 * same_types + 0.5 * similarity(was, now)


def _cache_key(alternatives: list[Alternative]) -> object:
    """Return a cache key that is the same for a schema and for a bare reference to it."""
    return tuple(
        (each.type, frozenset(id(part) for part in each.parts if as_object(part).keys() - _REFERENCE_KEYWORDS))
        for each in alternatives
    )


def _compare_types(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    before, after = {each.type for each in old}, {each.type for each in new}
    if before != after:
        kind = (
            DifferenceKind.TYPE_GAINED
            if before < after
            else DifferenceKind.TYPE_LOST
            if after < before
            else DifferenceKind.RETYPED
        )
        was, now = _type_names(old), _type_names(new)
        yield Difference(kind, f"changed from {was} to {now}", was, now, "/type")


def _type_names(alternatives: list[Alternative]) -> str:
    if {each.type for each in alternatives} == set(TYPES):
        return "any"
    return "|".join(sorted({"integer" if each.is_integer else each.type for each in alternatives})) or "nothing"


def _compare_enums(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    was, now = _all_values(old), _all_values(new)
    if was is None and now is not None and not _enumerates_ranges(old, new):
        yield Difference(DifferenceKind.NARROWED, f"now allows only {_format_values(now)}", None, now, "/enum")
    elif lost := _find_rejected_values(old, new):
        yield Difference(DifferenceKind.NARROWED, f"no longer allows {_format_values(lost)}", was, now, "/enum")
    if now is None and was is not None and not _enumerates_ranges(new, old):
        yield Difference(DifferenceKind.WIDENED, f"is no longer limited to {_format_values(was)}", was, None, "/enum")
    elif gained := _find_rejected_values(new, old):
        yield Difference(DifferenceKind.WIDENED, f"now also allows {_format_values(gained)}", was, now, "/enum")


def _all_values(alternatives: list[Alternative]) -> list[Any] | None:
    if any(each.values is None for each in alternatives):
        return None
    return [value for each in alternatives for value in (each.values or {}).values()]


def _enumerates_ranges(ranges: list[Alternative], lists: list[Alternative]) -> bool:
    """Whether `ranges` are short ranges of integers, and `lists` enumerate every value in them."""
    listed = _all_values(lists) or []
    for each in (each for each in ranges if each.values is None):
        low, high = each.bound("min")[1], each.bound("max")[1]
        if (
            not each.is_integer
            or high - low >= len(listed)
            or any(n not in listed for n in range(int(low), int(high) + 1))
        ):
            return False
    return not _find_rejected_values(ranges, lists)


def _find_rejected_values(enumerated: list[Alternative], others: list[Alternative]) -> list[Any]:
    """Return the values that the first alternatives enumerate and none of the others allows."""
    listed = {key for each in others for key in each.values or ()}
    values = (value for each in enumerated for key, value in (each.values or {}).items() if key not in listed)
    return [value for value in values if not any(allows_value(each, value) for each in others if each.values is None)]


def _format_values(values: list[Any]) -> str:
    return clip(", ".join(json.dumps(value, ensure_ascii=False) for value in values[:20]), 120)


def _distance(found: list[Difference]) -> tuple[int, int]:
    return sum(each.kind in _NARROWING_KINDS for each in found), len(found)


def _limit_per_kind(found: Iterator[Difference]) -> list[Difference]:
    by_kind: dict[DifferenceKind, dict[tuple[str, str], Difference]] = {}
    for each in found:
        if len(kept := by_kind.setdefault(each.kind, {})) < MAX_DIFFERENCES:
            kept.setdefault((each.pointer, each.summary), each)
    return list(chain.from_iterable(kept.values() for kept in by_kind.values()))
