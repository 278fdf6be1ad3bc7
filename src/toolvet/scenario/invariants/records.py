"""Read values from a call's arguments by their paths, and tell which records a call is about."""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

from toolvet.scenario.calls import AgentCall, canonical_text

EACH = "*"
"""The step of a path that stands for each item of a list."""


def find_values(arguments: Any, key: str) -> list[Any]:
    """The values at a path such as `request.order_id` or `items.*.id`. Of `a|b`, the first with a value counts."""
    return next(filter(None, (_follow(arguments, path) for path in key.split("|"))), [])


def _follow(value: Any, path: str) -> list[Any]:
    if not path:
        return [] if value is None else [value]
    if isinstance(value, dict) and path in value:  # A name may hold a dot.
        return _follow(value[path], "")
    step, _, rest = path.partition(".")
    if isinstance(value, list):
        items = [item for index, item in enumerate(value) if step in (EACH, str(index))]
        return [found for item in items for found in _follow(item, rest)]
    return _follow(value.get(step), rest) if isinstance(value, dict) else []


def records_of(call: AgentCall, keys: Sequence[str]) -> list[Hashable]:
    """The records that a call is about. Without `keys`, all calls are about one and the same."""
    values = (tuple(map(canonical_text, find_values(call.arguments, key))) or (None,) for key in keys)
    return list(dict.fromkeys(product(*values)))
