"""Rank the possible values of each slot, and combine the best into the arguments of a call."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolvet.audit.arguments.databases import document_values
from toolvet.audit.arguments.knowledge import ServerKnowledge
from toolvet.audit.arguments.slots import MAX_DEPTH, DeclaredTool, Slot, SlotPath
from toolvet.audit.arguments.strings import point_at_sample_site, string_values, takes_url
from toolvet.audit.guesses import GUESSES, word_list
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json

MAX_ITEMS = 20
MAX_VALUES = 400
"""The limit on values built for a slot and all below it, so that a wide and deep schema stays cheap."""

_WAIT_WORDS = word_list("arguments", "wait")
_NUMBERS_BY_NAME = {tuple(names.split()): values for names, values in GUESSES["numbers"].items()}


class SlotChoice(NamedTuple):
    """The value chosen for a slot. If it goes stale, as a deleted id does, the candidate at `rank` replaces it."""

    value: Any
    rank: int | None = None
    """The position among the slot's candidates. With None, `value` is always used."""


ArgumentChoices = Mapping[SlotPath, SlotChoice | None]
"""The slots in which a call differs from the default arguments. A slot that maps to None is left out."""


def build_arguments(tool: DeclaredTool, knowledge: ServerKnowledge, choices: ArgumentChoices | None = None) -> Json:
    """Build the arguments of a call.

    They hold the required slots, the slots whose default is a long wait or a URL, and the slots in `choices`.
    """
    return _ArgumentBuilder(knowledge, choices or {}).fill(tool.root, {})


def candidate_values(slot: Slot, knowledge: ServerKnowledge, arguments: Json) -> list[Any]:
    """Return the values to try in one slot of a call, the likeliest first. There is always at least one."""
    return _ArgumentBuilder(knowledge, {}).candidates(
        slot, {key: arguments[key] for key in arguments if key != slot.place[0]}
    )


class _ArgumentBuilder:
    def __init__(self, knowledge: ServerKnowledge, choices: ArgumentChoices) -> None:
        self._knowledge = knowledge
        self._choices = choices
        self._values_left = MAX_VALUES

    def fill(self, slot: Slot, siblings: Json, *, include_optional: bool = False) -> Json:
        built: Json = {}
        for member in slot.members:
            usual = SlotChoice(None, 0) if include_optional or member.required or _needs_overriding(member) else None
            if choice := self._choices.get(member.place, usual):
                built[member.name] = self._resolve_choice(member, choice, siblings | built)
        return built

    def _resolve_choice(self, slot: Slot, choice: SlotChoice, siblings: Json) -> Any:
        if choice.rank is None:
            return choice.value
        values = self.candidates(slot, siblings)
        return choice.value if choice.value in values else values[min(choice.rank, len(values) - 1)]

    def candidates(self, slot: Slot, siblings: Json) -> list[Any]:
        self._values_left -= 1
        if self._values_left < 0 or len(slot.place) > MAX_DEPTH:
            return [None]
        distinct = {repr(value): value for value in self._rank_values(slot, siblings)}
        return list(distinct.values()) or [None]

    def _rank_values(self, slot: Slot, siblings: Json) -> list[Any]:
        default = slot.schema.get("default")
        if slot.enum_values:
            choices = sorted(slot.enum_values, key=lambda choice: choice != default)
            return [
                point_at_sample_site(choice, self._knowledge) if isinstance(choice, str) else choice
                for choice in choices
            ]
        match slot.type:
            case "boolean":
                if slot.name_has("confirm", "confirmed"):
                    return [True, False]
                if slot.name_has("dry", "preview", "simulate"):  # A rehearsal shows no effect.
                    return [False, True]
                usual = default if isinstance(default, bool) else slot.name_has("accept") and slot.required
                return [usual, not usual] if slot.required else [not usual, usual]
            case "integer" | "number":
                return _number_values(slot, self._knowledge)
            case "array":
                return document_values(slot, self._knowledge) or self._array_values(slot, siblings)
            case "object":
                return document_values(slot, self._knowledge) or self._object_values(slot, siblings)
        return string_values(slot, self._knowledge, siblings)

    def _object_values(self, slot: Slot, siblings: Json) -> list[Json]:
        if not slot.members:
            return [{"name": SAMPLE_WORD}, {}]
        minimal = self.fill(slot, siblings)
        if minimal or len(slot.place) > 3:
            return [minimal]
        return [self.fill(slot, siblings, include_optional=True), minimal]

    def _array_values(self, slot: Slot, siblings: Json) -> list[list[Any]]:
        positional = slot.schema.get("prefixItems") or slot.schema.get("items")
        if isinstance(positional, list):
            return [
                [self.candidates(slot.item(index), siblings)[0] for index in range(min(len(positional), MAX_ITEMS))]
            ]
        item = slot.item(0)
        values = self.candidates(item, siblings)
        # A table gets two rows and two columns, to fit the range "A1:B2". A colour gets three components.
        is_grid = item.type == "array" or (isinstance(slot.place[-1], int) and not slot.name_has("color"))
        usual = 3 if slot.name_has("color") and item.type == "integer" else 2 if is_grid else 1
        size = int(min(max(slot.limit("minItems") or 0, usual), slot.limit("maxItems") or MAX_ITEMS, MAX_ITEMS))
        self._values_left -= size * len(repr(values[0])) // 100
        if slot.schema.get("uniqueItems"):
            return [values[:size]]
        return [*([value] * size for value in values[:6]), [values[0]] * (size % 2 + 1)]


def _needs_overriding(slot: Slot) -> bool:
    """Tell whether the slot's default must be replaced: a URL, a long wait, a dry run or a refusal to confirm."""
    default = slot.schema.get("default")
    if isinstance(default, str):
        return bool(default) and takes_url(slot)
    if slot.type == "boolean":
        return slot.name_has("dry") if default else slot.name_has("confirm", "confirmed")
    return slot.name_has(*_WAIT_WORDS) and (slot.limit("default") or 0) > 1


def _number_values(slot: Slot, knowledge: ServerKnowledge) -> list[float]:
    plural = slot.name.endswith("s") and not slot.name_has(*_WAIT_WORDS, "pos")
    usual: Sequence[float] = next(
        (values for names, values in _NUMBERS_BY_NAME.items() if slot.name_has(*names) and not plural), [2, 1, 0]
    )
    if "1-based" in slot.description or slot.name_has("line", "page", "number"):
        usual = [1, *usual]
    if slot.name_has("after") and "-1" in slot.description:  # An empty list has no other place to insert at.
        usual = [-1, *usual]
    known = [
        int(value) for value in knowledge.matching_values(slot) if str(value).isdecimal() and len(str(value)) < 16
    ][:3]
    default = [] if slot.name_has(*_WAIT_WORDS) or not slot.required else [slot.limit("default")]
    ranked = [*known, 1, *usual] if slot.name_has("id", "pid") else [*default, *usual, *known]
    is_grade = slot.name_has("score", "rating", "progress", "percent", "confidence")  # A low one may be turned down.
    highest = [slot.limit("maximum")] if is_grade else []
    return [_clamp_to_limits(slot, number) for number in [*highest, *ranked] if number is not None]


def _clamp_to_limits(slot: Slot, number: float) -> float:
    step = slot.limit("multipleOf") or (1 if slot.type == "integer" else 0)
    lows = [slot.limit("minimum"), _shift_limit(slot.limit("exclusiveMinimum"), step or 0.5)]
    highs = [slot.limit("maximum"), _shift_limit(slot.limit("exclusiveMaximum"), -(step or 0.5))]
    number = max([number, *(low for low in lows if low is not None)])
    if step > 1e-9 and abs(number) < 1e15:
        number = math.ceil(number / step) * step
    number = min([number, *(high for high in highs if high is not None)])
    return int(number) if slot.type == "integer" else number


def _shift_limit(limit: float | None, offset: float) -> float | None:
    return None if limit is None else limit + offset
