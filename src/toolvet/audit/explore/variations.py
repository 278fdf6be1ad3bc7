"""Vary a call that worked, one argument at a time.

Effects that contradict a tool's hints often show only with an optional argument or a certain enum value.
"""

from collections.abc import Iterator
from itertools import zip_longest
from random import Random

from toolvet.audit.arguments import (
    ArgumentChoices,
    DeclaredTool,
    ServerKnowledge,
    Slot,
    SlotChoice,
    build_arguments,
    candidate_values,
    paths,
    value_at,
)
from toolvet.audit.arguments.databases import document_values, sql_statements
from toolvet.audit.arguments.strings import takes_url
from toolvet.audit.guesses import word_list
from toolvet.core.wire import Json

MAX_CHOICES = 12
_MODE_WORDS = word_list("tools", "mode_arguments")


def vary_modes(
    tool: DeclaredTool, knowledge: ServerKnowledge, choices: ArgumentChoices
) -> Iterator[tuple[Slot, ArgumentChoices]]:
    """Yield a call for each value of an argument such as `action`. Each mode may need different arguments."""
    arguments = build_arguments(tool, knowledge, choices)
    for slot in filter(_selects_mode, tool.slots(arguments)):
        yield from ((slot, {**choices, slot.place: choice}) for choice in _alternatives(slot, knowledge, arguments))


def vary_arguments(
    tool: DeclaredTool, knowledge: ServerKnowledge, choices: ArgumentChoices, rng: Random
) -> Iterator[ArgumentChoices]:
    """Yield variations of a call, paths and enums first. Every argument is varied once before any is varied twice."""
    arguments = build_arguments(tool, knowledge, choices)
    slots = [slot for slot in tool.slots(arguments) if not _selects_mode(slot)]
    rng.shuffle(slots)
    slots.sort(key=lambda slot: (not _takes_path(slot), not (slot.enum_values or slot.type == "boolean")))
    per_slot = [[(slot, choice) for choice in _alternatives(slot, knowledge, arguments)] for slot in slots]
    absent = [slot for slot in slots if value_at(arguments, slot.place) is None]
    for index, changes in enumerate(zip_longest(*per_slot)):
        yield from ({**choices, slot.place: choice} for slot, choice in filter(None, changes))
        if index == 0 and len(absent) > 1:  # Some arguments have an effect only in combination.
            yield {**choices, **{slot.place: SlotChoice(None, 0) for slot in absent}}


def _selects_mode(slot: Slot) -> bool:
    return slot.type == "string" and slot.words[-1] in _MODE_WORDS and bool(slot.enum_values or slot.suggested_values)


def _takes_path(slot: Slot) -> bool:
    return slot.type == "string" and not slot.enum_values and not takes_url(slot) and paths.takes_path(slot)


def _alternatives(slot: Slot, knowledge: ServerKnowledge, arguments: Json) -> list[SlotChoice]:
    current = value_at(arguments, slot.place)
    ranked = [SlotChoice(value, rank) for rank, value in enumerate(candidate_values(slot, knowledge, arguments))]
    others = [choice for choice in ranked if choice.value != current]
    if (
        slot.enum_values
        or slot.type == "boolean"
        or sql_statements(slot, knowledge)
        or document_values(slot, knowledge)
    ):
        return [choice for choice in others if choice.value != slot.schema.get("default")][:MAX_CHOICES]
    if _takes_path(slot):
        return _alternative_paths(slot, knowledge, arguments, others)
    if slot.type == "string" and (described := _described_choices(slot, others)):
        return described
    return others[:1] if current is None or (slot.tool.only_reads and slot.type == "string") else []


def _alternative_paths(
    slot: Slot, knowledge: ServerKnowledge, arguments: Json, others: list[SlotChoice]
) -> list[SlotChoice]:
    """Choose an existing file, to see if the tool overwrites it, or a missing one, to see if it creates it."""
    current = value_at(arguments, slot.place)
    existing = [SlotChoice(path) for path in paths.existing_files(slot, knowledge, arguments)[:1]]
    new = [choice for choice in others if knowledge.fresh_name in choice.value][:1]
    if current is None:
        return [*others[:1], *(existing if paths.is_output(slot) else new)]
    if paths.is_output(slot) or knowledge.fresh_name in current:
        return existing
    return new if slot.tool.only_reads else []


def _described_choices(slot: Slot, others: list[SlotChoice]) -> list[SlotChoice]:
    """Return the values that the slot's description lists. Many servers use no `enum` for them."""
    return [choice for choice in others if choice.value in slot.suggested_values][:MAX_CHOICES]
