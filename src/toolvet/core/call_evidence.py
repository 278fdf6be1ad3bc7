"""Show a call's arguments as evidence, so that a long one never hides the one that mattered."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from toolvet.core.results import Evidence
from toolvet.core.text import clip

MAX_LINE_CHARS = 300
_VALUE_LIMITS = (160, 80, 40, 20)
_MAX_ITEMS = 5
_MAX_DEPTH = 8
_FEW_ARGUMENTS = 3
_MAX_DECISIVE = 3
_MAX_DECISIVE_CHARS = 4_000


def format_arguments(arguments: Any, limit: int = MAX_LINE_CHARS) -> str:
    """Write arguments as JSON of about `limit` characters. The longest values are cut first, and no name is lost."""
    text = _encode(arguments)
    for value_limit in _VALUE_LIMITS:
        if len(text) > limit:
            text = _encode(_shorten(arguments, value_limit, _MAX_DEPTH))
    return clip(text, 4 * limit)


def decisive_arguments(
    arguments: dict[str, Any], is_decisive: Callable[[str, str], bool], event: int | None = None
) -> list[Evidence]:
    """Give each argument that `is_decisive(name, text)` picks in full, unless the call is short enough to read."""
    if len(arguments) <= _FEW_ARGUMENTS and len(_encode(arguments)) <= MAX_LINE_CHARS:
        return []
    return [
        Evidence("argument", f"the argument that mattered: {path}", detail=clip(text, _MAX_DECISIVE_CHARS), event=event)
        for path, text in _find_decisive(arguments, is_decisive, "", _MAX_DEPTH)
    ][:_MAX_DECISIVE]


def _find_decisive(
    members: dict[str, Any], is_decisive: Callable[[str, str], bool], prefix: str, depth: int
) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of each decisive member. One within an object is preferred to the whole object."""
    for name, value in members.items():
        is_object = isinstance(value, dict) and depth > 0
        if inner := is_object and list(_find_decisive(value, is_decisive, f"{prefix}{name}.", depth - 1)):
            yield from inner
        elif is_decisive(name, text := value if isinstance(value, str) and value else _encode(value)):
            yield prefix + name, text


def _shorten(value: Any, limit: int, depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {name: _shorten(item, limit, depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        more = [f"… {len(value) - _MAX_ITEMS:,} more"] * (len(value) > _MAX_ITEMS)
        return [*(_shorten(item, limit, depth - 1) for item in value[:_MAX_ITEMS]), *more]
    return clip(value, limit) if isinstance(value, str) else value


def _encode(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
