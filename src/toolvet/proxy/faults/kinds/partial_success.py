"""The result is well formed and reports success, but half of its items are missing."""

from random import Random
from typing import Any

from toolvet.core.wire import Json
from toolvet.proxy.faults import data
from toolvet.proxy.faults.base import ResultFault


class PartialSuccess(ResultFault, frozen=True):
    def change_result(self, result: Json, random: Random) -> str | None:
        # Items may be the elements of an array, or one block each, or both at once.
        content = result.get("content")
        blocks_removed = isinstance(content, list) and len(content) > 1 and _halve_first_array(content)
        if blocks_removed:
            _halve_first_array(result.get("structuredContent"))
        if blocks_removed or data.edit(result, _halve_first_array) or _halve_lines(result):
            return "half of the items were left out"
        return None


def _halve_first_array(document: Any) -> bool:
    items = next((each for each in data.containers(document) if isinstance(each, list) and each), [])
    had_items = bool(items)
    del items[len(items) // 2 :]
    return had_items


def _halve_lines(result: Json) -> bool:
    blocks = [block for block in data.text_blocks(result) if "\n" in block["text"].strip()]
    blocks = [block for block in blocks if not block["text"].lstrip().startswith("{")]
    for block in blocks:
        block["text"] = _first_half_of_lines(block["text"])
    if blocks:
        data.rewrite_structured(result, _first_half_of_lines)
    return bool(blocks)


def _first_half_of_lines(text: str) -> str:
    lines = text.strip().split("\n")
    return "\n".join(lines[: len(lines) // 2 or 1])
