"""Read and edit the data of a tool's result, both in `structuredContent` and as JSON inside text blocks."""

from collections.abc import Callable, Iterator
from typing import Any

from toolvet.core.wire import Json, Message, as_object


def text_blocks(result: Json) -> list[Json]:
    content = result.get("content")
    return (
        [block for block in content if isinstance(as_object(block).get("text"), str)] if type(content) is list else []
    )


def edit(result: Json, change: Callable[[Any], bool]) -> bool:
    """Apply `change` in place to each copy of the data, so that the copies still agree. Return whether any changed."""
    structured = result.get("structuredContent")
    changed = False
    locations = [(block, "text") for block in text_blocks(result)]
    # Servers often wrap their one string in an object, and the data is then the JSON in that string.
    if isinstance(structured, dict) and len(structured) == 1 and _parse_json_text(*structured.values()) is not None:
        locations.append((structured, next(iter(structured))))
    elif structured is not None:
        changed = change(structured)
    for container, key in locations:
        if (document := _parse_json_text(container[key])) is not None and change(document):
            container[key], changed = Message.of(document).raw.decode(), True
    return changed


def containers(document: Any) -> Iterator[Json | list[Any]]:
    """Yield every object and array in a JSON document, outermost first."""
    level = [document]
    while level := [each for each in level if isinstance(each, dict | list)]:
        yield from level
        level = [child for each in level for child in (each.values() if isinstance(each, dict) else each)]


def objects_with_field(field: str, document: Any) -> list[Json]:
    return [each for each in containers(document) if isinstance(each, dict) and field in each]


def field_names(result: Json) -> list[str]:
    """Return the sorted names of all fields in a result's data, at any depth."""
    names: set[str] = set()

    def collect(document: Any) -> bool:
        names.update(name for each in containers(document) if isinstance(each, dict) for name in each)
        return False

    edit(result, collect)
    return sorted(names)


def _parse_json_text(text: object) -> Json | list[Any] | None:
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return None
    body: Json | list[Any] | None = Message.parse(text.encode()).body
    return body


def rewrite_structured(result: Json, rewrite: Callable[[str], str]) -> None:
    """Apply `rewrite` to each string of `structuredContent`. The member is kept, because clients require it."""
    if isinstance(structured := result.get("structuredContent"), str):
        result["structuredContent"] = rewrite(structured)
    for each in containers(structured):
        if isinstance(each, dict):
            each.update({key: rewrite(value) for key, value in each.items() if isinstance(value, str)})
        else:
            each[:] = [rewrite(value) if isinstance(value, str) else value for value in each]
