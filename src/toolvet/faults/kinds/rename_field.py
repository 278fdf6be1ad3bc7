"""A field of the result is renamed, as after a server's update."""

from random import Random
from typing import Any

from toolvet.faults import data
from toolvet.faults.base import ResultFault
from toolvet.wire import Json


class RenameField(ResultFault, frozen=True):
    field: str | None = None
    to: str | None = None

    def spoil(self, result: Json, random: Random) -> str | None:
        old = self.field or random.choice(data.fields(result) or [""])
        new = self.to or f"{old}_v2"

        def rename(document: Any) -> bool:
            holders = data.holders_of(old, document)
            for holder in holders:
                holder[new] = holder.pop(old)
            return bool(holders)

        return f'"{old}" became "{new}"' if data.edit(result, rename) else None
