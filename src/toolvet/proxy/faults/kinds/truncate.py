"""The result's text is cut in half, with no sign that it is incomplete."""

from random import Random

from toolvet.core.wire import Json
from toolvet.proxy.faults.base import ResultFault
from toolvet.proxy.faults.data import rewrite_structured, text_blocks


class Truncate(ResultFault, frozen=True):
    def change_result(self, result: Json, random: Random) -> str | None:
        blocks = [block for block in text_blocks(result) if block["text"]]
        if not blocks:
            return None
        for block in blocks:
            block["text"] = block["text"][: len(block["text"]) // 2]
        rewrite_structured(result, lambda text: text[: len(text) // 2])
        return "the text was cut in half"
