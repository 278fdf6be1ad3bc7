"""Rank the possible values of each slot, and combine the best into the arguments of a call."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolvet.audit.arguments.knowledge import MARKER, Knowledge
from toolvet.audit.arguments.slots import MAX_DEPTH, Place, Slot, Tool
from toolvet.audit.arguments.strings import aimed, strings, takes_url
from toolvet.wire import Json

MAX_ITEMS = 20
MAX_VALUES = 400
"""The limit on values built for a slot and all below it, so that a wide and deep schema stays cheap."""

_WAITS = ("duration", "delay", "wait", "sleep", "second", "time", "interval")
_NUMBERS: dict[tuple[str, ...], list[float]] = {
    ("timeout",): [5000, 10],
    _WAITS: [0.1, 1],
    ("end", "last", "to", "stop"): [1, 2, 0],
    ("index", "idx", "offset", "start", "pos", "position", "row", "col", "column", "skip"): [0, 1, 2],
    ("width", "height"): [400, 4],
    ("size",): [12, 1],
    ("limit", "max", "count", "length", "depth"): [5, 1],
    ("year",): [2024],
    ("port",): [80],
}


class Pick(NamedTuple):
    """The value chosen for a slot. If it goes stale, as a deleted id does, the candidate at `rank` replaces it."""

    value: Any
    rank: int | None = None
    """The position among the slot's candidates. With None, `value` is always used."""


Recipe = Mapping[Place, Pick | None]
"""The slots in which a call differs from the default arguments. A slot that maps to None is left out."""


def first_guess(tool: Tool, knowledge: Knowledge, recipe: Recipe | None = None) -> Json:
    """Build the arguments of a call.

    They hold the required slots, the slots whose default is a long wait or a URL, and the slots in `recipe`.
    """
    return _Builder(knowledge, recipe or {}).fill(tool.root, {})


def candidates(slot: Slot, knowledge: Knowledge, arguments: Json) -> list[Any]:
    """Return the values to try in one slot of a call, the likeliest first. There is always at least one."""
    return _Builder(knowledge, {}).candidates(slot, {key: arguments[key] for key in arguments if key != slot.place[0]})


class _Builder:
    def __init__(self, knowledge: Knowledge, recipe: Recipe) -> None:
        self._knowledge = knowledge
        self._recipe = recipe
        self._allowance = MAX_VALUES

    def fill(self, slot: Slot, siblings: Json, *, everything: bool = False) -> Json:
        built: Json = {}
        for member in slot.members:
            usual = Pick(None, 0) if everything or member.required or _needs_overriding(member) else None
            if pick := self._recipe.get(member.place, usual):
                built[member.name] = self._picked(member, pick, siblings | built)
        return built

    def _picked(self, slot: Slot, pick: Pick, siblings: Json) -> Any:
        if pick.rank is None:
            return pick.value
        values = self.candidates(slot, siblings)
        return pick.value if pick.value in values else values[min(pick.rank, len(values) - 1)]

    def candidates(self, slot: Slot, siblings: Json) -> list[Any]:
        self._allowance -= 1
        if self._allowance < 0 or len(slot.place) > MAX_DEPTH:
            return [None]
        distinct = {repr(value): value for value in self._ranked(slot, siblings)}
        return list(distinct.values()) or [None]

    def _ranked(self, slot: Slot, siblings: Json) -> list[Any]:
        default = slot.schema.get("default")
        if slot.choices:
            choices = sorted(slot.choices, key=lambda choice: choice != default)
            return [aimed(choice, self._knowledge) if isinstance(choice, str) else choice for choice in choices]
        match slot.type:
            case "boolean":
                usual = default if isinstance(default, bool) else slot.called("confirm", "accept") and slot.required
                return [usual, not usual] if slot.required else [not usual, usual]
            case "integer" | "number":
                return _numbers(slot, self._knowledge)
            case "array":
                return self._arrays(slot, siblings)
            case "object":
                return self._objects(slot, siblings)
        return strings(slot, self._knowledge, siblings)

    def _objects(self, slot: Slot, siblings: Json) -> list[Json]:
        if not slot.members:
            return [{"name": MARKER}, {}]
        least = self.fill(slot, siblings)
        if least or len(slot.place) > 3:
            return [least]
        return [self.fill(slot, siblings, everything=True), least]

    def _arrays(self, slot: Slot, siblings: Json) -> list[list[Any]]:
        positional = slot.schema.get("prefixItems") or slot.schema.get("items")
        if isinstance(positional, list):
            return [
                [self.candidates(slot.item(index), siblings)[0] for index in range(min(len(positional), MAX_ITEMS))]
            ]
        item = slot.item(0)
        values = self.candidates(item, siblings)
        # A table gets two rows and two columns, to fit the range "A1:B2". A colour gets three components.
        is_grid = item.type == "array" or (isinstance(slot.place[-1], int) and not slot.called("color"))
        usual = 3 if slot.called("color") and item.type == "integer" else 2 if is_grid else 1
        size = int(min(max(slot.limit("minItems") or 0, usual), slot.limit("maxItems") or MAX_ITEMS, MAX_ITEMS))
        self._allowance -= size * len(repr(values[0])) // 100
        if slot.schema.get("uniqueItems"):
            return [values[:size]]
        return [*([value] * size for value in values[:6]), [values[0]] * (size % 2 + 1)]


def _needs_overriding(slot: Slot) -> bool:
    """Tell whether the slot's default is a URL or a long wait, which the explorer must replace."""
    default = slot.schema.get("default")
    if isinstance(default, str):
        return bool(default) and takes_url(slot)
    return slot.called(*_WAITS) and (slot.limit("default") or 0) > 1


def _numbers(slot: Slot, knowledge: Knowledge) -> list[float]:
    plural = slot.name.endswith("s") and not slot.called(*_WAITS, "pos")
    usual: Sequence[float] = next(
        (values for names, values in _NUMBERS.items() if slot.called(*names) and not plural), [2, 1, 0]
    )
    if "1-based" in slot.description or slot.called("line", "page", "number"):
        usual = [1, *usual]
    known = [int(value) for value in knowledge.recall(slot) if str(value).isdecimal() and len(str(value)) < 16][:3]
    default = [] if slot.called(*_WAITS) or not slot.required else [slot.limit("default")]
    ranked = [*known, 1, *usual] if slot.called("id", "pid") else [*default, *usual, *known]
    return [_within_limits(slot, number) for number in ranked if number is not None]


def _within_limits(slot: Slot, number: float) -> float:
    step = slot.limit("multipleOf") or (1 if slot.type == "integer" else 0)
    lows = [slot.limit("minimum"), _moved(slot.limit("exclusiveMinimum"), step or 0.5)]
    highs = [slot.limit("maximum"), _moved(slot.limit("exclusiveMaximum"), -(step or 0.5))]
    number = max([number, *(low for low in lows if low is not None)])
    if step > 1e-9 and abs(number) < 1e15:
        number = math.ceil(number / step) * step
    number = min([number, *(high for high in highs if high is not None)])
    return int(number) if slot.type == "integer" else number


def _moved(limit: float | None, by: float) -> float | None:
    return None if limit is None else limit + by
