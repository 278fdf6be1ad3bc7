"""Fill in values that only another tool's latest reply holds, such as a file's hash or a record's version.

Each write makes such a value stale. So the tool that supplies it is asked about the same subject just before the call.
"""

import re
from collections.abc import Collection, Sequence

from toolvet.audit.arguments import paths
from toolvet.audit.arguments.labelled_values import LabelledValue
from toolvet.audit.arguments.slots import DeclaredTool, Slot, value_at, with_value
from toolvet.audit.guesses import word_list
from toolvet.core.wire import Json

Label = tuple[str, ...]

_FRESH_WORDS = frozenset(word_list("arguments", "fresh"))
_SUBJECT_WORDS = frozenset(word_list("arguments", "remembered_identifier"))
_STALE = re.compile(
    r"(?i)\b(?:stale|mismatch|expired|conflict|out ?dated|out of date|does ?n[o']t match|already (?:been )?used"
    r"|(?:modified|changed) (?:since|by|externally)|(?:has been|was|has) (?:modified|changed))"
)


def says_stale(error: str) -> bool:
    return _STALE.search(error[:600]) is not None


def fresh_slots(tool: DeclaredTool, arguments: Json, *, was_stale: bool) -> list[Slot]:
    """Return the filled slots that may need a fresh value. After an error about a stale one, any name is suspected."""
    return [
        slot
        for slot in _filled_slots(tool, arguments)
        if slot.words[-1] in _FRESH_WORDS or (was_stale and not _names_subject(slot) and not slot.enum_values)
    ]


def supplies(slot: Slot, labels: Collection[Label]) -> bool:
    return any(_fit(slot, label) for label in labels)


def about_same_subject(supplier: DeclaredTool, usual: Json, tool: DeclaredTool, arguments: Json) -> Json:
    """Return the supplier's usual arguments, changed to name the file or record that the tool's arguments name."""
    subjects = [slot for slot in _filled_slots(tool, arguments) if _names_subject(slot)]
    for slot in filter(_names_subject, _filled_slots(supplier, usual)):
        alike = [other for other in subjects if other.words == slot.words] or [
            other for other in subjects if _kind_of_subject(other) == _kind_of_subject(slot)
        ]
        if alike:
            usual = with_value(usual, slot.place, value_at(arguments, alike[0].place))
    return usual


def with_fresh_values(arguments: Json, slots: Sequence[Slot], supplied: Sequence[LabelledValue]) -> Json:
    for slot in slots:
        fitting = [each for each in supplied if _fit(slot, each.label)]
        if fitting:
            value = max(fitting, key=lambda each: _fit(slot, each.label)).value
            is_number = slot.type != "string" or (isinstance(value, int) and "type" not in slot.schema)
            arguments = with_value(
                arguments, slot.place, int(value) if is_number and str(value).isdecimal() else str(value)
            )
    return arguments


def _fit(slot: Slot, label: Label) -> int:
    """Score a label: `file_hash` fits `file_hash` best, then `expected_hash`, and then `checksum`."""
    if label == slot.words:
        return 3
    if not label or slot.words[-1] not in _FRESH_WORDS:
        return 0
    return 2 if label[-1] == slot.words[-1] else int(label[-1] in _FRESH_WORDS)


def _filled_slots(tool: DeclaredTool, arguments: Json) -> list[Slot]:
    slots = [slot for slot in tool.slots(arguments) if value_at(arguments, slot.place) is not None]
    items = [slot.item(0) for slot in slots if slot.type == "array"]
    return [slot for slot in (*slots, *items) if type(value_at(arguments, slot.place)) in (str, int, float)]


def _names_subject(slot: Slot) -> bool:
    return slot.words[-1] in _SUBJECT_WORDS or paths.takes_path(slot)


def _kind_of_subject(slot: Slot) -> str:
    return "path" if paths.takes_path(slot) else "identifier"
