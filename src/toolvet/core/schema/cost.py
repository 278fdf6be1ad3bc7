"""Refuse a validation that would take too long, before it starts.

References let a small schema apply exponentially many subschemas to one value, and the validator cannot be interrupted.
So we count those applications first, which is cheap because equal ones are counted together.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolvet.core.schema.refs import (
    ANY_MEMBER_KEYWORDS,
    IN_PLACE_KEYWORDS,
    ITEM_KEYWORDS,
    REFERENCES,
    UnusableSchema,
    children,
    lookup,
    subschemas,
)
from toolvet.core.wire import Json, as_object

MAX_SUBSCHEMAS = 50_000
MAX_APPLICATIONS = 100_000
"""The most subschema applications to any one value."""
MAX_CHAIN = 100
"""The most references and combinators in a row, with no step into the value."""

_Applied = frozenset[tuple[int, int]]
"""Subschemas by their `id`, and how many times each applies."""


class ValidationCost:
    """Counts how many subschemas a validation would apply, and raises `UnusableSchema` past a limit."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._nodes = {id(node): node for _, node in subschemas(root)}
        if len(self._nodes) > MAX_SUBSCHEMAS:
            raise UnusableSchema("limit", f"it has more than the limit of {MAX_SUBSCHEMAS:,} subschemas")
        self._has_references = any(keyword in node for node in self._nodes.values() for keyword in REFERENCES)
        self._closures: dict[int, Counter[int]] = {}
        self._member_cache: dict[tuple[_Applied, str | None], _Applied] = {}
        for node in list(self._nodes.values()) if self._has_references else ():
            self._closure(node, ())

    def enforce_limit(self, value: Any) -> None:
        pending = [(value, frozenset(self._closure(self._root, ()).items()))] if self._has_references else []
        while pending:
            parent, applied = pending.pop()
            members = [(None, item) for item in parent] if isinstance(parent, list) else as_object(parent).items()
            for name, member in members:
                if (on_member := self._apply_to_member(applied, name)) and isinstance(member, dict | list):
                    pending.append((member, on_member))

    def _apply_to_member(self, applied: _Applied, name: str | None) -> _Applied:
        """Return the subschemas that apply to the member `name`, or to an array's item if `name` is None."""
        if (applied, name) not in self._member_cache:
            on_member: Counter[int] = Counter()
            for node_id, times in applied:
                for child in _member_subschemas(self._nodes[node_id], name):
                    on_member.update({key: times * number for key, number in self._closure(child, ()).items()})
            self._member_cache[applied, name] = frozenset(_require_within_limit(on_member).items())
        return self._member_cache[applied, name]

    def _closure(self, node: Json, chain: tuple[int, ...]) -> Counter[int]:
        """Count the subschemas that apply to a value when `node` does, including `node` itself."""
        if id(node) in chain:
            raise UnusableSchema("invalid", "a reference leads back to itself with no step into the value")
        if len(chain) > MAX_CHAIN:
            raise UnusableSchema("limit", f"it chains more than the limit of {MAX_CHAIN} references")
        if id(node) not in self._closures:
            self._nodes[id(node)] = node
            targets = [lookup(self._root, node.get(keyword)) for keyword in REFERENCES]
            total = Counter([id(node)])
            for child in [*targets, *(child for _, child in children(node, IN_PLACE_KEYWORDS))]:
                if isinstance(child, dict):
                    total.update(self._closure(child, (*chain, id(node))))
            self._closures[id(node)] = _require_within_limit(total)
        return self._closures[id(node)]


def _member_subschemas(node: Json, name: str | None) -> Iterator[Json]:
    declared = None if name is None else as_object(node.get("properties")).get(name)
    if isinstance(declared, dict):
        yield declared
    on_members = ANY_MEMBER_KEYWORDS if declared is None else frozenset({"patternProperties"})
    yield from (child for _, child in children(node, ITEM_KEYWORDS if name is None else on_members))


def _require_within_limit(applied: Counter[int]) -> Counter[int]:
    if applied.total() > MAX_APPLICATIONS:
        raise UnusableSchema("limit", f"it applies more than the limit of {MAX_APPLICATIONS:,} subschemas to one value")
    return applied
