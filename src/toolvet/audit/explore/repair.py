"""Repair a failed call's arguments from the server's error message.

The search is greedy: a change that leads to a new error about something else is kept, and the next change builds on
it.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from toolvet.audit.arguments import Knowledge, Pick, Recipe, Slot, Tool, candidates, paths, value_at
from toolvet.audit.arguments.knowledge import MARKER
from toolvet.audit.arguments.offers import offered_in, quoted_in
from toolvet.audit.arguments.slots import leaves, strings_in
from toolvet.audit.arguments.strings import aimed
from toolvet.audit.replies import parsed
from toolvet.audit.words import vocabulary
from toolvet.wire import Json

MAX_COMPLAINT = 2000
_NEW_NAME = re.compile(rf"(?<={MARKER})\d+")
_ASKS_FOR = re.compile(
    r"""['"`](\w+)['"`]\ is\ (?:a\ )?required | "path":\s*\[\s*"(\w+)"\s*\] | received\ undefined\s+(?:→\ )?at\ (\w+)
      | (?:missing|required)\ (?:\w+\ ){0,3}?(?:argument|parameter|field|property)s?:?\ ['"`]?(\w+)""",
    re.IGNORECASE | re.VERBOSE,
)


class Search:
    """Yields argument choices to try for one tool. Call `report_failure` after each one that does not work."""

    def __init__(self, tool: Tool, knowledge: Knowledge, start: Recipe, fixed: Slot | None = None) -> None:
        self._fixed = fixed and fixed.place
        self._tool = tool
        self._knowledge = knowledge
        self._stack: list[Iterator[tuple[Recipe, list[Slot]]]] = [iter([(start, [])])]
        self._heard: set[str] = set()
        self._recipe: Recipe = start
        self._changed: list[Slot] = []

    def __iter__(self) -> Iterator[Recipe]:
        while self._stack:
            if (proposal := next(self._stack[-1], None)) is None:
                self._stack.pop()
            else:
                self._recipe, self._changed = proposal
                yield self._recipe

    def hear(self, arguments: Json, complaint: str) -> None:
        """Record the error that the last attempt got. It is empty if the call succeeded but did nothing."""
        complaint = complaint[:MAX_COMPLAINT]
        gist = _gist(complaint, arguments)
        blames_the_change = any(_blame(slot, arguments, complaint) for slot in self._changed)
        if gist not in self._heard and (not blames_the_change or offered_in(complaint) or len(self._changed) > 1):
            self._heard.add(gist)
            self._stack.append(self._repairs(self._recipe, arguments, complaint))

    def _repairs(self, recipe: Recipe, arguments: Json, complaint: str) -> Iterator[tuple[Recipe, list[Slot]]]:
        slots = [slot for slot in self._tool.slots(arguments) if slot.place != self._fixed]
        blamed = [slot for slot in slots if _blame(slot, arguments, complaint)]
        blamed.sort(key=lambda slot: -_blame(slot, arguments, complaint))
        if len(wanted := _asked_for_by_name(blamed, arguments, complaint)) > 1:  # As in "give a and b, or c and d".
            yield {**recipe, **{slot.place: Pick(None, 0) for slot in wanted[:2]}}, wanted[:2]
        for slot, pick in _in_turns([self._mends(slot, arguments, complaint) for slot in blamed[:4]], 4):
            yield {**recipe, slot.place: pick}, [slot]
        absent = [slot for slot in slots if value_at(arguments, slot.place) is None and _has_no_default(slot)]
        known = [slot for slot in absent if self._knowledge.recall(slot)]
        main = [] if arguments else absent[:1]  # With no required slot, the first is usually the main one.
        for added in filter(None, [[slot for slot in absent if slot in blamed], main, known, absent]):
            yield {**recipe, **{slot.place: Pick(None, 0) for slot in added}}, added
        rest = sorted(slots, key=lambda slot: (slot not in blamed, value_at(arguments, slot.place) is None))
        for slot, pick in _in_turns([self._mends(slot, arguments, complaint) for slot in rest], 10):
            yield {**recipe, slot.place: pick}, [slot]

    def _mends(self, slot: Slot, arguments: Json, complaint: str) -> list[tuple[Slot, Pick | None]]:
        present = value_at(arguments, slot.place)
        told = _told(slot, present, complaint, self._knowledge) if _blame(slot, arguments, complaint) else []
        ranked = [Pick(value, rank) for rank, value in enumerate(candidates(slot, self._knowledge, arguments))]
        if "already" not in complaint:  # Unless the name is taken, another generated name will fail in the same way.
            ranked.sort(key=lambda pick: _NEW_NAME.sub("", str(pick.value)) == _NEW_NAME.sub("", str(present)))
        picks: list[Pick | None] = [pick for pick in (*map(Pick, told), *ranked) if pick.value != present]
        if present is not None and not slot.required:
            picks.insert(1, None)
        return [(slot, pick) for pick in picks]


def unlisted_arguments(tool: Tool, complaint: str) -> list[str]:
    """Return the arguments that an error asks for, if the tool's schema lists no properties."""
    named = ("".join(groups) for groups in _ASKS_FOR.findall(complaint[:MAX_COMPLAINT]))
    listed = tool.schema.get("properties")
    return [] if listed else [name for name in dict.fromkeys(named) if name not in (s.name for s in tool.root.members)]


def _asked_for_by_name(slots: list[Slot], arguments: Json, complaint: str) -> list[Slot]:
    absent = [slot for slot in slots if value_at(arguments, slot.place) is None and slot.name in complaint]
    return sorted(absent, key=lambda slot: complaint.index(slot.name))


def _in_words(complaint: str) -> str:
    """Return only the string values of a JSON error, so that its quoted keys are not taken for suggestions."""
    body = parsed(re.sub(r"^[^[{]*", "", complaint))
    return complaint if isinstance(body, str) else "\n".join(strings_in(body))


def _has_no_default(slot: Slot) -> bool:
    return slot.schema.get("default") in (None, "") and slot.type != "boolean"


def _blame(slot: Slot, arguments: Json, complaint: str) -> int:
    """Score how clearly the error message points at this slot."""
    texts = [text for text in strings_in(value_at(arguments, slot.place)) if len(text) > 2]
    by_name = re.search(rf"(?<!\w){re.escape(slot.name)}(?!\w)", complaint, re.IGNORECASE) is not None
    by_value = slot.type != "object" and any(text in complaint for text in texts)
    by_words = vocabulary(complaint).issuperset(slot.words[:-1] or slot.words)
    return 2 * by_value + 2 * by_name + by_words


def _told(slot: Slot, present: Any, complaint: str, knowledge: Knowledge) -> list[Any]:
    """Return the values that the error message suggests for this slot."""
    if slot.type in ("integer", "number"):
        bounds = re.findall(
            r"(?:between|least|minimum|from|>=?|greater than(?: or equal to)?)\W{1,3}(\d{1,9})", complaint
        )
        return [int(bound) + step for bound in bounds[:1] for step in (0, 1)]
    if slot.type == "boolean" or slot.type == "object":
        return []
    if isinstance(present, list) and (count := re.search(r"(?:needs|requires|least|exactly) ([1-9])\b", complaint)):
        return [present[:1] * int(count[1])]
    if slot.type == "string" and paths.takes_path(slot) and (files := paths.of_the_kinds_in(complaint, knowledge)):
        return [path for path in files if path != present][:2]
    offered = offered_in(complaint) or quoted_in(_in_words(complaint))[1:3]
    texts = [aimed(text, knowledge) for text in offered if text != slot.name and text not in knowledge.tool_names][:4]
    return [[text] for text in texts] if slot.type == "array" else list(texts)


def _in_turns(lists: list[list[tuple[Slot, Pick | None]]], depth: int) -> Iterator[tuple[Slot, Pick | None]]:
    return (mend for turn in zip_longest(*(mends[:depth] for mends in lists)) for mend in turn if mend)


def _gist(complaint: str, arguments: Json) -> str:
    """Strip argument values, digits and punctuation from an error, so that repeats of it compare equal."""
    for text in sorted((str(leaf) for _, leaf in leaves(arguments)), key=len, reverse=True):
        complaint = complaint.replace(text, "") if len(text) > 1 else complaint
    return re.sub(r"[\W\d]+", "", complaint)[:300]
