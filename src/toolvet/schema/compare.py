"""Find how two schemas differ in the values that they allow and in their wording. Equivalent schemas do not differ."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from toolvet.schema.alternatives import TYPES, Alternative, Document, Parts
from toolvet.schema.constraints import admits, constraint_differences, opaque_differences
from toolvet.schema.difference import Difference, Kind
from toolvet.schema.refs import UnusableSchema, escape
from toolvet.schema.renames import likely_renames, similarity
from toolvet.schema.wording import has_default, wording_differences
from toolvet.text import clip
from toolvet.wire import as_object

MAX_DEPTH = 64
MAX_DIFFERENCES = 50
"""The most differences kept of each kind, since a change to a shared definition shows wherever that is used."""
_REFUSING = (Kind.TYPE_LOST, Kind.RETYPED, Kind.NARROWED, Kind.REMOVED, Kind.REQUIRED)

_ONLY_POINTS = frozenset({"$ref", "$defs", "definitions", "$schema"})


def differences(old: Any, new: Any, *, defaults_fill_in: bool = True) -> list[Difference]:
    """Return the differences between two schemas.

    Raises `UnusableSchema` if comparing them exceeds a limit. With `defaults_fill_in`, a required member that has a
    default counts as optional.
    """
    return _Comparison(old, new, defaults_fill_in).values((old,), (new,))


class _Comparison:
    """One comparison of two schemas. It caches the result for each pair of subschemas, so that cycles end."""

    def __init__(self, old: Any, new: Any, defaults_fill_in: bool) -> None:
        self._old, self._new = Document(old), Document(new)
        self._defaults_fill_in = defaults_fill_in
        self._known: dict[tuple[object, object], list[Difference]] = {}
        self._depth = 0

    def values(self, old: Parts, new: Parts) -> list[Difference]:
        before, after = self._old.alternatives(old), self._new.alternatives(new)
        key = _identity(before), _identity(after)
        if key not in self._known:
            if self._depth > MAX_DEPTH:
                raise UnusableSchema("limit", f"it is nested deeper than the limit of {MAX_DEPTH} levels")
            self._known[key] = []  # A cycle back to this pair adds no further differences.
            self._depth += 1
            self._known[key] = _some(self._unions(before, after))
            self._depth -= 1
        return self._known[key]

    def _unions(self, old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
        yield from _types(old, new)
        for name in TYPES:
            before, after = ([each for each in side if each.type == name] for side in (old, new))
            if before and after:
                yield from _listed_values(before, after)
                yield from self._best_matches(*([a for a in side if a.values is None] for side in (before, after)))
        yield from wording_differences(old, new)

    def _best_matches(self, old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
        """Compare each old alternative with the new alternative that differs from it least."""
        if not old or not new:
            return
        unmatched = set(range(len(new)))
        for before in old:
            candidates = [list(self._alternatives(before, after)) for after in new]
            best = min(range(len(new)), key=lambda index: _distance(candidates[index]))
            unmatched -= {best, *(index for index, found in enumerate(candidates) if not found)}
            yield from candidates[best]
        for index in sorted(unmatched):
            yield Difference(Kind.WIDENED, f"allows another form of {new[index].type}", None, new[index].parts[-1])

    def _alternatives(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        self._new.spend()
        yield from constraint_differences(old, new)
        yield from opaque_differences(old, new, (self._old, self._new))
        if old.type == "object":
            yield from self._members(old, new)
            yield from self._other_members(old, new)
        elif old.type == "array":
            length = max(old.tuple_length, new.tuple_length)
            for index in range(length + 1):
                if index < min(old.bound("max")[1], new.bound("max")[1]):
                    at = ("/items", "[]") if index == length else (f"/prefixItems/{index}", f"[{index}]")
                    yield from (found.under(*at) for found in self.values(old.item(index), new.item(index)))

    def _members(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        gone, added = old.members.keys() - new.members.keys(), new.members.keys() - old.members.keys()
        renames = likely_renames(gone, added, lambda was, now: self._likeness(old.members[was], new.members[now]))
        for name in sorted({*old.members, *new.members, *old.required, *new.required}):
            found: list[Difference] = []
            if name in gone:
                what = f'is gone, probably renamed to "{renames[name]}"' if name in renames else "is gone"
                successor = {renames[name]: new.members[renames[name]][0]} if name in renames else None
                found = [Difference(Kind.REMOVED, what, old.members[name][0], successor)]
            elif name not in renames.values():
                found = self._member(name, old, new)
            yield from (each.under(f"/properties/{escape(name)}", f".{name}") for each in found)

    def _member(self, name: str, old: Alternative, new: Alternative) -> list[Difference]:
        was, now = self._needs(self._old, old, name), self._needs(self._new, new, name)
        if name in new.members and name not in old.members:
            kind, what = (Kind.REQUIRED, "is new and required") if now and not was else (Kind.ADDED, "is new")
            return [Difference(kind, what, None, new.members[name][0])]
        found = self.values(old.members.get(name, ()), new.members.get(name, ()))
        if was == now:
            return found
        if now:
            return [Difference(Kind.REQUIRED, "is now required", "optional", "required"), *found]
        return [Difference(Kind.OPTIONAL, "is no longer required", "required", "optional"), *found]

    def _needs(self, document: Document, owner: Alternative, name: str) -> bool:
        if name not in owner.required:
            return False
        return not (self._defaults_fill_in and has_default(document.alternatives(owner.members.get(name, ()))))

    def _other_members(self, old: Alternative, new: Alternative) -> Iterator[Difference]:
        was_open, is_open = self._old.alternatives(old.other_members), self._new.alternatives(new.other_members)
        pointer = "/additionalProperties"
        if was_open and is_open:
            yield from (each.under(pointer, ".*") for each in self.values(old.other_members, new.other_members))
        elif was_open:
            # Callers could rely on undeclared members only if the schema allowed them explicitly or declared none.
            offered = old.other_members or not (old.said("properties") or self._depth == 1)
            kind = Kind.NARROWED if offered else Kind.UNDECIDED
            yield Difference(kind, "no longer allows undeclared members", True, False, pointer)
        elif is_open:
            yield Difference(Kind.ADDED, "now allows undeclared members", False, True, pointer)

    def _likeness(self, old: Parts, new: Parts) -> float:
        same_types = _type_names(self._old.alternatives(old)) == _type_names(self._new.alternatives(new))
        was, now = (str(as_object(parts[0]).get("description", "")) for parts in (old, new))
        return 0.45 * same_types + 0.5 * similarity(was, now)


def _identity(alternatives: list[Alternative]) -> object:
    """Return a cache key that is the same for a schema and for a bare reference to it."""
    return tuple(
        (each.type, frozenset(id(part) for part in each.parts if as_object(part).keys() - _ONLY_POINTS))
        for each in alternatives
    )


def _types(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    before, after = {each.type for each in old}, {each.type for each in new}
    if before != after:
        kind = Kind.TYPE_GAINED if before < after else Kind.TYPE_LOST if after < before else Kind.RETYPED
        was, now = _type_names(old), _type_names(new)
        yield Difference(kind, f"changed from {was} to {now}", was, now, "/type")


def _type_names(alternatives: list[Alternative]) -> str:
    if {each.type for each in alternatives} == set(TYPES):
        return "any"
    return "|".join(sorted({"integer" if each.whole else each.type for each in alternatives})) or "nothing"


def _listed_values(old: list[Alternative], new: list[Alternative]) -> Iterator[Difference]:
    was, now = _all_values(old), _all_values(new)
    if was is None and now is not None and not _all_listed(old, new):
        yield Difference(Kind.NARROWED, f"now allows only {_few(now)}", None, now, "/enum")
    elif lost := _refused(old, new):
        yield Difference(Kind.NARROWED, f"no longer allows {_few(lost)}", was, now, "/enum")
    if now is None and was is not None and not _all_listed(new, old):
        yield Difference(Kind.WIDENED, f"is no longer limited to {_few(was)}", was, None, "/enum")
    elif gained := _refused(new, old):
        yield Difference(Kind.WIDENED, f"now also allows {_few(gained)}", was, now, "/enum")


def _all_values(alternatives: list[Alternative]) -> list[Any] | None:
    if any(each.values is None for each in alternatives):
        return None
    return [value for each in alternatives for value in (each.values or {}).values()]


def _all_listed(ranges: list[Alternative], lists: list[Alternative]) -> bool:
    """Whether `ranges` are short ranges of integers, and `lists` enumerate every value in them."""
    listed = _all_values(lists) or []
    for each in (each for each in ranges if each.values is None):
        low, high = each.bound("min")[1], each.bound("max")[1]
        if not each.whole or high - low >= len(listed) or any(n not in listed for n in range(int(low), int(high) + 1)):
            return False
    return not _refused(ranges, lists)


def _refused(listing: list[Alternative], judging: list[Alternative]) -> list[Any]:
    """Return the values that the first alternatives enumerate and none of the others allows."""
    listed = {key for each in judging for key in each.values or ()}
    values = (value for each in listing for key, value in (each.values or {}).items() if key not in listed)
    return [value for value in values if not any(admits(each, value) for each in judging if each.values is None)]


def _few(values: list[Any]) -> str:
    return clip(", ".join(json.dumps(value, ensure_ascii=False) for value in values[:20]), 120)


def _distance(found: list[Difference]) -> tuple[int, int]:
    return sum(each.kind in _REFUSING for each in found), len(found)


def _some(found: Iterator[Difference]) -> list[Difference]:
    by_kind: dict[Kind, dict[tuple[str, str], Difference]] = {}
    for each in found:
        if len(kept := by_kind.setdefault(each.kind, {})) < MAX_DIFFERENCES:
            kept.setdefault((each.pointer, each.what), each)
    return list(chain.from_iterable(kept.values() for kept in by_kind.values()))
