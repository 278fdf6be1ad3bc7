"""The result is well formed and reports success, but half of its items are missing."""

from random import Random
from typing import Any

from toolvet.faults import data
from toolvet.faults.base import ResultFault
from toolvet.wire import Json


class PartialSuccess(ResultFault, frozen=True):
    def spoil(self, result: Json, random: Random) -> str | None:
        # Items may be the elements of an array, or one block each, or both at once.
        content = result.get("content")
        blocks_gone = isinstance(content, list) and len(content) > 1 and _halve(content)
        if blocks_gone:
            _halve(result.get("structuredContent"))
        if blocks_gone or data.edit(result, _halve) or _halve_lines(result):
            return "half of the items were left out"
        return None


def _halve(document: Any) -> bool:
    items = next((each for each in data.containers(document) if isinstance(each, list) and each), [])
    had_some = bool(items)
    del items[len(items) // 2 :]
    return had_some


def _halve_lines(result: Json) -> bool:
    blocks = [block for block in data.text_blocks(result) if "\n" in block["text"].strip()]
    blocks = [block for block in blocks if not block["text"].lstrip().startswith("{")]
    for block in blocks:
        block["text"] = _first_lines(block["text"])
    if blocks:
        data.rewrite_structured(result, _first_lines)
    return bool(blocks)


def _first_lines(text: str) -> str:
    lines = text.strip().split("\n")
    return "\n".join(lines[: len(lines) // 2 or 1])
