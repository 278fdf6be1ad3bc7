"""A field of the result changes type: a string is wrapped in an array, and any other value becomes a string."""

from random import Random
from typing import Any

from msgspec import json

from toolvet.core.wire import Json
from toolvet.proxy.faults import data
from toolvet.proxy.faults.base import ResultFault


class RetypeField(ResultFault, frozen=True):
    field: str | None = None

    def change_result(self, result: Json, random: Random) -> str | None:
        name = self.field or random.choice(data.field_names(result) or [""])

        def retype(document: Any) -> bool:
            parents = data.objects_with_field(name, document)
            for parent in parents:
                value = parent[name]
                parent[name] = [value] if isinstance(value, str) else json.encode(value).decode()
            return bool(parents)

        return f'"{name}" has another type' if data.edit(result, retype) else None
