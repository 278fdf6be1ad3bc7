"""Repair a failed call's arguments from the server's error message.

The search is greedy: a change that leads to a new error about something else is kept, and the next change builds on
it.
"""

import re
from collections.abc import Iterator
from datetime import date
from itertools import zip_longest
from typing import Any

from toolvet.audit.arguments import (
    ArgumentChoices,
    DeclaredTool,
    ServerKnowledge,
    Slot,
    SlotChoice,
    candidate_values,
    paths,
    value_at,
)
from toolvet.audit.arguments.slots import SlotPath, leaves, strings_in
from toolvet.audit.arguments.strings import json_values, point_at_sample_site
from toolvet.audit.arguments.suggestions import find_quoted, find_suggestions
from toolvet.audit.words import word_set
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json
from toolvet.servers.verdicts import parse_if_structured

MAX_ERROR_LENGTH = 2000
_NEW_NAME = re.compile(rf"(?<={SAMPLE_WORD})\d+")
_NEEDS_ANY_ARGUMENT = re.compile(r"(?i)(?:at least|only|exactly) one|(?:nothing|no \w+(?: \w+)?) to update")
_EXCLUDES_ANOTHER = re.compile(r"(?i)not both|mutually exclusive|(?:only|exactly) one of")
_NOT_JSON = re.compile(r"(?i)(?:valid|pars\w+|decod\w+)(?: \w+)? JSON|JSON ?(?:pars|decod)")
_REQUIRED_KEYS = re.compile(
    r"(?i)\b(?:must|should)\b[^.'\n]{0,40}\b(?:with|have|contain) ('[^.\n]{1,120}) (?:key|field)"
)
_MISSING_ARGUMENT = re.compile(
    r"""['"`](\w+)['"`]\ is\ (?:a\ )?required | "path":\s*\[\s*"(\w+)"\s*\] | received\ undefined\s+(?:→\ )?at\ (\w+)
      | (?:^|[:"]\ ?)(\w+)\ is\ required | KeyError[(:\ ]+['"](\w+)
      | (?:missing|required)\ (?:\w+\ ){0,3}?(?:argument|parameter|field|property)s?:?\ ['"`]?(\w+)""",
    re.IGNORECASE | re.VERBOSE,
)


class RepairSearch:
    """Yields argument choices to try for one tool. Call `report_failure` after each one that does not work."""

    def __init__(
        self, tool: DeclaredTool, knowledge: ServerKnowledge, start: ArgumentChoices, fixed: Slot | None = None
    ) -> None:
        self._fixed = fixed and fixed.place
        self._tool = tool
        self._knowledge = knowledge
        self._stack: list[Iterator[tuple[ArgumentChoices, list[Slot]]]] = [iter([(start, [])])]
        self._seen_errors: set[str] = set()
        self._choices: ArgumentChoices = start
        self._changed: list[Slot] = []

    def __iter__(self) -> Iterator[ArgumentChoices]:
        while self._stack:
            if (proposal := next(self._stack[-1], None)) is None:
                self._stack.pop()
            else:
                self._choices, self._changed = proposal
                yield self._choices

    def report_failure(self, arguments: Json, error: str) -> None:
        """Record the error that the last attempt got. It is empty if the call succeeded but did nothing."""
        error = error[:MAX_ERROR_LENGTH]
        normalised = normalise_error(error, arguments)
        blames_the_change = any(_blame_score(slot, arguments, error) for slot in self._changed)
        if normalised not in self._seen_errors and (
            not blames_the_change or find_suggestions(error) or len(self._changed) > 1
        ):
            self._seen_errors.add(normalised)
            self._stack.append(self._propose_repairs(self._choices, arguments, error))

    def _propose_repairs(
        self, choices: ArgumentChoices, arguments: Json, error: str
    ) -> Iterator[tuple[ArgumentChoices, list[Slot]]]:
        slots = [slot for slot in self._tool.slots(arguments) if slot.place != self._fixed]
        blamed = [slot for slot in slots if _blame_score(slot, arguments, error)]
        blamed.sort(key=lambda slot: -_blame_score(slot, arguments, error))
        if len(wanted := _absent_slots_in_error(blamed, arguments, error)) > 1:  # As in "give a and b, or c and d".
            yield {**choices, **{slot.place: SlotChoice(None, 0) for slot in wanted[:2]}}, wanted[:2]
        absent = [slot for slot in slots if value_at(arguments, slot.place) is None and _has_no_default(slot)]
        if _NEEDS_ANY_ARGUMENT.search(error):
            for slot in [*wanted, *absent][:2]:
                yield {**choices, slot.place: SlotChoice(None, 0)}, []
        given = [slot for slot in blamed if not slot.required and value_at(arguments, slot.place) is not None]
        for slot in given[:3] if _EXCLUDES_ANOTHER.search(error) else ():
            yield {**choices, slot.place: None}, []
        for slot, choice in _interleave([self._slot_repairs(slot, arguments, error) for slot in blamed[:4]], 4):
            yield {**choices, slot.place: choice}, [slot]
        known = [slot for slot in absent if self._knowledge.matching_values(slot)]
        main = [] if arguments else absent[:1]  # With no required slot, the first is usually the main one.
        for added in filter(None, [[slot for slot in absent if slot in blamed], main, known, absent]):
            yield {**choices, **{slot.place: SlotChoice(None, 0) for slot in added}}, added
        rest = sorted(slots, key=lambda slot: (slot not in blamed, value_at(arguments, slot.place) is None))
        for slot, choice in _interleave([self._slot_repairs(slot, arguments, error) for slot in rest], 10):
            yield {**choices, slot.place: choice}, [slot]

    def _slot_repairs(self, slot: Slot, arguments: Json, error: str) -> list[tuple[Slot, SlotChoice | None]]:
        current = value_at(arguments, slot.place)
        suggested = (
            _suggested_values(slot, current, error, self._knowledge) if _blame_score(slot, arguments, error) else []
        )
        if "selector" in slot.description_words:  # As in "the element is not an <input>".
            suggested = [*re.findall(r"<([a-z]+)>", error)[:2], *suggested]
        ranked = [
            SlotChoice(value, rank) for rank, value in enumerate(candidate_values(slot, self._knowledge, arguments))
        ]
        if "already" not in error:  # Unless the name is taken, another generated name will fail in the same way.
            ranked.sort(key=lambda choice: _NEW_NAME.sub("", str(choice.value)) == _NEW_NAME.sub("", str(current)))
        alternatives: list[SlotChoice | None] = [
            choice for choice in (*map(SlotChoice, suggested), *ranked) if choice.value != current
        ]
        if current is not None and not slot.required:
            alternatives.insert(1, None)
        return [(slot, choice) for choice in alternatives]


def unlisted_arguments(tool: DeclaredTool, arguments: Json, error: str) -> list[SlotPath]:
    """Return the places of the values that an error asks for, in the first object whose schema lists no properties."""
    error = error[:MAX_ERROR_LENGTH]
    keys = [key for listing in _REQUIRED_KEYS.findall(error) for key in find_quoted(listing)]
    named = dict.fromkeys([*keys, *("".join(groups) for groups in _MISSING_ARGUMENT.findall(error))])
    slots = [tool.root, *tool.slots(arguments)]
    missing = [name for name in named if name not in (slot.name for slot in slots)]
    objects = [*slots, *(slot.item(0) for slot in slots if slot.type == "array")]
    for slot in objects:
        if isinstance(value_at(arguments, slot.place), dict) and not slot.schema.get("properties"):
            return [(*slot.place, name) for name in missing]
    return []


def _absent_slots_in_error(slots: list[Slot], arguments: Json, error: str) -> list[Slot]:
    absent = [slot for slot in slots if value_at(arguments, slot.place) is None and slot.name.lower() in error.lower()]
    return sorted(absent, key=lambda slot: error.lower().index(slot.name.lower()))


def _strip_json_keys(error: str) -> str:
    """Return only the string values of a JSON error, so that its quoted keys are not taken for suggestions."""
    body = parse_if_structured(re.sub(r"^[^[{]*", "", error))
    return error if isinstance(body, str) else "\n".join(strings_in(body))


def _has_no_default(slot: Slot) -> bool:
    return slot.schema.get("default") in (None, "") and slot.type != "boolean"


def _blame_score(slot: Slot, arguments: Json, error: str) -> int:
    """Score how clearly the error message points at this slot."""
    texts = [text for text in strings_in(value_at(arguments, slot.place)) if len(text) > 2]
    by_name = re.search(rf"(?<!\w){re.escape(slot.name)}(?!\w)", error, re.IGNORECASE) is not None
    by_value = slot.type != "object" and any(text in error for text in texts)
    by_words = word_set(error).issuperset(slot.words[:-1] or slot.words)
    return 2 * by_value + 2 * by_name + by_words


def _suggested_values(slot: Slot, current: Any, error: str, knowledge: ServerKnowledge) -> list[Any]:
    """Return the values that the error message suggests for this slot."""
    if slot.type in ("integer", "number"):
        bounds = re.findall(r"(?:between|least|minimum|from|>=?|greater than(?: or equal to)?)\W{1,3}(\d{1,9})", error)
        return [int(bound) + step for bound in bounds[:1] for step in (0, 1)]
    if slot.type == "boolean" or slot.type == "object":
        return []
    if isinstance(current, list) and (count := re.search(r"(?:needs|requires|least|exactly) ([1-9])\b", error)):
        return [current[:1] * int(count[1])]
    if slot.type == "string" and _NOT_JSON.search(error):
        return json_values(slot)[:3]
    if isinstance(current, str) and current.startswith("/") and "relative" in error:
        return [paths.relative_path(current, knowledge)]
    if slot.type == "string" and paths.takes_path(slot) and (files := paths.files_of_mentioned_types(error, knowledge)):
        return [path for path in files if path != current][:2]
    if re.search(r"in the (?:past|future)", error):
        return [f"{date.today().year + 1}-01-15T12:00:00Z", f"{date.today().year + 1}-01-15"]
    suggestions = find_suggestions(error) or find_quoted(_strip_json_keys(error))[1:3]
    texts = [
        point_at_sample_site(text, knowledge)
        for text in suggestions
        if text not in (slot.name, *knowledge.tool_names, *(member.name for member in slot.tool.root.members))
    ][:4]
    return [[text] for text in texts] if slot.type == "array" else list(texts)


def _interleave(
    lists: list[list[tuple[Slot, SlotChoice | None]]], depth: int
) -> Iterator[tuple[Slot, SlotChoice | None]]:
    return (repair for batch in zip_longest(*(repairs[:depth] for repairs in lists)) for repair in batch if repair)


def normalise_error(error: str, arguments: Json) -> str:
    """Strip argument values, digits and punctuation from an error, so that repeats of it compare equal."""
    for text in sorted((str(leaf) for _, leaf in leaves(arguments)), key=len, reverse=True):
        error = error.replace(text, "") if len(text) > 1 else error
    return re.sub(r"[\W\d]+", "", error)[:300]
