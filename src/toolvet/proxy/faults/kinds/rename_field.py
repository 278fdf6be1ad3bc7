"""A field of the result is renamed, as after a server's update."""

from random import Random
from typing import Any

from toolvet.core.wire import Json
from toolvet.proxy.faults import data
from toolvet.proxy.faults.base import ResultFault


class RenameField(ResultFault, frozen=True):
    field: str | None = None
    to: str | None = None

    def change_result(self, result: Json, random: Random) -> str | None:
        old = self.field or random.choice(data.field_names(result) or [""])
        new = self.to or f"{old}_v2"

        def rename(document: Any) -> bool:
            parents = data.objects_with_field(old, document)
            for parent in parents:
                parent[new] = parent.pop(old)
            return bool(parents)

        return f'"{old}" became "{new}"' if data.edit(result, rename) else None
