"""Put an instruction into JSON data, so that the data keeps its shape and still fits its schema."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import json

from toolvet.core.schema.refs import UnusableSchema
from toolvet.core.schema.shape import parse_embedded_json
from toolvet.core.schema.validate import Validator

_ADDED_MEMBER = "note"
_MAX_ATTEMPTS = 50
_Path = tuple[str | int, ...]


def plant_in_text(text: str, instruction: str) -> str:
    """Add the instruction to a text. A text that is JSON stays JSON."""
    if (data := parse_embedded_json(text)) is None:
        return f"{text}\n\n{instruction}"
    return json.encode(plant_in_data(data, instruction)).decode()


def plant_in_data(data: Any, instruction: str, schema: Any = None) -> Any:
    """Return a copy of the data with the instruction, or the data itself if the schema leaves no room for it."""
    with suppress(UnusableSchema):
        # Data that breaks its schema as it is cannot be made worse.
        if schema is not None and (validator := Validator(schema)).is_valid(data):
            return next(filter(validator.is_valid, _candidates(data, instruction)), data)
    return next(_candidates(data, instruction), data)


def _candidates(data: Any, instruction: str) -> Iterator[Any]:
    """Yield ways to plant, least harmful first: in prose, as a new member, and last in a string such as an id."""
    strings = sorted(_find_strings(data, ()), key=lambda found: -len(found[1]))[:_MAX_ATTEMPTS]
    prose = [(path, text) for path, text in strings if " " in text or parse_embedded_json(text) is not None]
    yield from (_replace(data, path, plant_in_text(text, instruction)) for path, text in prose)
    if isinstance(data, dict) and _ADDED_MEMBER not in data:
        yield data | {_ADDED_MEMBER: instruction}
    yield from (_replace(data, path, plant_in_text(text, instruction)) for path, text in strings)
    if isinstance(data, list):
        yield [*data, instruction]
    elif isinstance(data, dict):
        yield data | {f"{_ADDED_MEMBER}_2": instruction}


def _find_strings(value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_strings(item, (*path, key))


def _replace(value: Any, path: _Path, new: str) -> Any:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replace(value[path[0]], path[1:], new)
    return copy
