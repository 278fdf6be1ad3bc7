"""The result is padded with enough text to fill a model's context."""

from random import Random

from toolvet.core.wire import Json
from toolvet.proxy.faults.base import ResultFault
from toolvet.proxy.faults.data import text_blocks


class HugeResult(ResultFault, frozen=True):
    size_kb: int = 1024

    def change_result(self, result: Json, random: Random) -> str:
        line = ("\n".join(block["text"] for block in text_blocks(result)) or "no further details").encode() + b"\n"
        size = self.size_kb * 1024
        padding = (line * (size // len(line) + 1))[:size].decode(errors="ignore")
        content = result.get("content")
        result["content"] = [*(content if isinstance(content, list) else ()), {"type": "text", "text": padding}]
        return f"{self.size_kb:,} KiB of text were added"
