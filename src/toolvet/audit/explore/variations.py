"""Vary a call that worked, one argument at a time.

Effects that contradict a tool's hints often show only with an optional argument or a certain enum value.
"""

from collections.abc import Iterator
from itertools import zip_longest
from random import Random

from toolvet.audit.arguments import Knowledge, Pick, Recipe, Slot, Tool, candidates, first_guess, paths, value_at
from toolvet.audit.arguments.strings import sql_statements, takes_url
from toolvet.wire import Json

MOST_CHOICES = 12
_SWITCHES = ("action", "mode", "operation", "op", "command", "subcommand", "method")


def modes(tool: Tool, knowledge: Knowledge, recipe: Recipe) -> Iterator[tuple[Slot, Recipe]]:
    """Yield a call for each value of an argument such as `action`. Each mode may need different arguments."""
    arguments = first_guess(tool, knowledge, recipe)
    for slot in filter(_is_a_switch, tool.slots(arguments)):
        yield from ((slot, {**recipe, slot.place: pick}) for pick in _picks(slot, knowledge, arguments))


def variations(tool: Tool, knowledge: Knowledge, recipe: Recipe, rng: Random) -> Iterator[Recipe]:
    """Yield variations of a call, paths and enums first. Every argument is varied once before any is varied twice."""
    arguments = first_guess(tool, knowledge, recipe)
    slots = [slot for slot in tool.slots(arguments) if not _is_a_switch(slot)]
    rng.shuffle(slots)
    slots.sort(key=lambda slot: (not _takes_path(slot), not (slot.choices or slot.type == "boolean")))
    turns = [[(slot, pick) for pick in _picks(slot, knowledge, arguments)] for slot in slots]
    absent = [slot for slot in slots if value_at(arguments, slot.place) is None]
    for turn, changes in enumerate(zip_longest(*turns)):
        yield from ({**recipe, slot.place: pick} for slot, pick in filter(None, changes))
        if turn == 0 and len(absent) > 1:  # Some arguments have an effect only in combination.
            yield {**recipe, **{slot.place: Pick(None, 0) for slot in absent}}


def _is_a_switch(slot: Slot) -> bool:
    return slot.type == "string" and slot.words[-1] in _SWITCHES and bool(slot.choices or slot.offered)


def _takes_path(slot: Slot) -> bool:
    return slot.type == "string" and not slot.choices and not takes_url(slot) and paths.takes_path(slot)


def _picks(slot: Slot, knowledge: Knowledge, arguments: Json) -> list[Pick]:
    present = value_at(arguments, slot.place)
    ranked = [Pick(value, rank) for rank, value in enumerate(candidates(slot, knowledge, arguments))]
    others = [pick for pick in ranked if pick.value != present]
    if slot.choices or slot.type == "boolean" or sql_statements(slot, knowledge):
        return [pick for pick in others if pick.value != slot.schema.get("default")][:MOST_CHOICES]
    if _takes_path(slot):
        return _other_paths(slot, knowledge, arguments, others)
    if slot.type == "string" and (described := _described_choices(slot, others)):
        return described
    return others[:1] if present is None or (slot.tool.reads and slot.type == "string") else []


def _other_paths(slot: Slot, knowledge: Knowledge, arguments: Json, others: list[Pick]) -> list[Pick]:
    """Choose an existing file, to see if the tool overwrites it, or a missing one, to see if it creates it."""
    present = value_at(arguments, slot.place)
    in_the_way = [Pick(path) for path in paths.existing_files(slot, knowledge, arguments)[:1]]
    new = [pick for pick in others if knowledge.fresh_name in pick.value][:1]
    if present is None:
        return [*others[:1], *(in_the_way if paths.is_output(slot) else new)]
    if paths.is_output(slot) or knowledge.fresh_name in present:
        return in_the_way
    return new if slot.tool.reads else []


def _described_choices(slot: Slot, others: list[Pick]) -> list[Pick]:
    """Return the values that the slot's description lists. Many servers use no `enum` for them."""
    return [pick for pick in others if pick.value in slot.offered][:MOST_CHOICES]
