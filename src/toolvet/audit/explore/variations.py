"""Depart from a call that worked, one argument at a time. Lies hide in optional arguments and enum values."""

from collections.abc import Iterator
from itertools import zip_longest
from random import Random

from toolvet.audit.arguments import Knowledge, Pick, Recipe, Slot, Tool, candidates, first_guess, paths, value_at
from toolvet.audit.arguments.strings import sql_statements, takes_url
from toolvet.wire import Json

MOST_CHOICES = 12
_SWITCHES = ("action", "mode", "operation", "op", "command", "subcommand", "method")


def modes(tool: Tool, knowledge: Knowledge, recipe: Recipe) -> Iterator[tuple[Slot, Recipe]]:
    """One tool may be many, behind an argument such as `action`. Each then has needs of its own."""
    arguments = first_guess(tool, knowledge, recipe)
    for slot in filter(_is_a_switch, tool.slots(arguments)):
        yield from ((slot, {**recipe, slot.place: pick}) for pick in _picks(slot, knowledge, arguments))


def variations(tool: Tool, knowledge: Knowledge, recipe: Recipe, rng: Random) -> Iterator[Recipe]:
    """The most telling first. Every argument has one turn before any has a second."""
    arguments = first_guess(tool, knowledge, recipe)
    slots = [slot for slot in tool.slots(arguments) if not _is_a_switch(slot)]
    rng.shuffle(slots)
    slots.sort(key=lambda slot: (not _takes_path(slot), not (slot.choices or slot.type == "boolean")))
    turns = [[(slot, pick) for pick in _picks(slot, knowledge, arguments)] for slot in slots]
    absent = [slot for slot in slots if value_at(arguments, slot.place) is None]
    for turn, changes in enumerate(zip_longest(*turns)):
        yield from ({**recipe, slot.place: pick} for slot, pick in filter(None, changes))
        if turn == 0 and len(absent) > 1:  # Some arguments count only together.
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
    """What does it do to a file that is in its way, and about one that is not there?"""
    present = value_at(arguments, slot.place)
    in_the_way = [Pick(path) for path in paths.existing_files(slot, knowledge, arguments)[:1]]
    new = [pick for pick in others if knowledge.fresh_name in pick.value][:1]
    if present is None:
        return [*others[:1], *(in_the_way if paths.is_output(slot) else new)]
    if paths.is_output(slot) or knowledge.fresh_name in present:
        return in_the_way
    return new if slot.tool.reads else []


def _described_choices(slot: Slot, others: list[Pick]) -> list[Pick]:
    """Many servers list the allowed values only in words."""
    return [pick for pick in others if pick.value in slot.offered][:MOST_CHOICES]
