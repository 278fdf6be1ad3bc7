"""A field of the result changes type: a string is wrapped in an array, and any other value becomes a string."""

from random import Random
from typing import Any

from msgspec import json

from toolvet.faults import data
from toolvet.faults.base import ResultFault
from toolvet.wire import Json


class RetypeField(ResultFault, frozen=True):
    field: str | None = None

    def spoil(self, result: Json, random: Random) -> str | None:
        name = self.field or random.choice(data.fields(result) or [""])

        def retype(document: Any) -> bool:
            holders = data.holders_of(name, document)
            for holder in holders:
                value = holder[name]
                holder[name] = [value] if isinstance(value, str) else json.encode(value).decode()
            return bool(holders)

        return f'"{name}" has another type' if data.edit(result, retype) else None
