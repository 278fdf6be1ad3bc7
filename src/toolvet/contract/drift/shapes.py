"""Compare the shape of a reply with the locked shape.

A sample shows only some of what a tool can return. So an empty list, a null or a missing optional member does not prove
a break, and a change that could be either different data or drift is a warning.
"""

import re
from collections.abc import Iterator

from toolvet.contract.drift.change import ContractChange
from toolvet.core.results import Severity
from toolvet.core.schema.refs import unescape
from toolvet.core.schema.renames import likely_renames
from toolvet.core.schema.shape import ABSENT, ANY, INSIDE_JSON, ITEMS, JSON_STRING, VALUES, Shape, have_same_structure

ERROR, WARNING, NOTE = Severity

_MAP_NAME = re.compile(r"(?:counts|map|mapping|index|labels|tags|headers|env|totals|scores)$", re.IGNORECASE)
_STEP_NOTATION = {ITEMS: "[]", VALUES: ".*", INSIDE_JSON: ""}


def shape_changes(old: Shape, new: Shape, pointer: str) -> Iterator[ContractChange]:
    """Yield the changes between two shapes that are both at `pointer`. Both shapes may be modified."""
    if ANY in old.types | new.types:
        return
    yield from _compare_types(old, new, pointer)
    if "object" in old.types & new.types:
        yield from _compare_members(old, new, pointer)
    for step in sorted(old.children.keys() & new.children.keys()):
        yield from shape_changes(old.children[step], new.children[step], f"{pointer}/{step}")


def _compare_types(old: Shape, new: Shape, pointer: str) -> Iterator[ContractChange]:
    before, after = old.types - {ABSENT, "null"}, new.types - {ABSENT, "null"}
    allowed = before | ({JSON_STRING} if "string" in before else set())
    details = pointer, old.type_text, new.type_text
    if before and after - allowed:
        # The items of a list, such as the cells of a row, may be of any type that the data has.
        mixed = (after & allowed or len(before) > 1) and pointer.endswith((ITEMS, VALUES))
        summary = f"changed from {_describe_types(before)} to {_describe_types(after)}"
        yield ContractChange(WARNING if mixed else ERROR, f"{_field_label(pointer)} {summary}", *details)
    elif before and "null" in new.types - old.types:
        yield ContractChange(WARNING, f"{_field_label(pointer)} is null, which the lock has never seen there", *details)
    if ABSENT in new.types - old.types:
        yield ContractChange(WARNING, f"{_field_label(pointer)} is missing from some entries", *details)


def _compare_members(old: Shape, new: Shape, pointer: str) -> Iterator[ContractChange]:
    if _one_is_a_map(old, new):
        old.convert_to_map()
        new.convert_to_map()
    before, after = old.fields, new.fields
    missing = [step for step in before if step not in after]
    removed = [step for step in missing if ABSENT not in before[step].types]
    added = [step for step in after if step not in before]
    if removed and _may_be_a_map(before, after, pointer) and not likely_renames(removed, added):
        advice = 'if they are data, lock with --samples or list it under "varies"'
        yield ContractChange(
            WARNING, f"{_field_label(pointer)} has other keys ({advice})", pointer, list(before), list(after)
        )
        old.convert_to_map()
        new.convert_to_map()
        return
    renames = likely_renames(missing, added, lambda was, now: _content_similarity(before[was], after[now]))
    for step in (step for step in missing if step in removed or step in renames):
        field_pointer, new_name = f"{pointer}/{step}", renames.get(step)
        hint = f', probably renamed to "{unescape(new_name)}"' if new_name else ""
        now = {unescape(new_name): after[new_name].type_text} if new_name else None
        yield ContractChange(
            ERROR if step in removed else WARNING,
            f"{_field_label(field_pointer)} is gone{hint}",
            field_pointer,
            before[step].type_text,
            now,
        )
    for step in (step for step in added if step not in renames.values()):
        yield ContractChange(
            NOTE, f"{_field_label(f'{pointer}/{step}')} is new", f"{pointer}/{step}", None, after[step].type_text
        )


def _one_is_a_map(old: Shape, new: Shape) -> bool:
    """Whether to compare both shapes as maps although only one was inferred as a map.

    The keys of a map do not look like data in every sample.
    """
    if VALUES in old.children and not old.fields:
        return True
    return (
        VALUES in new.children and not new.fields and have_same_structure([*old.fields.values(), new.children[VALUES]])
    )


def _may_be_a_map(before: dict[str, Shape], after: dict[str, Shape], pointer: str) -> bool:
    """Whether an object may be a map whose keys, such as people's names, only look like field names."""
    if not have_same_structure([*before.values(), *after.values()]):
        return False
    if _MAP_NAME.search(pointer):
        return True
    values_are_records = all(shape.fields for shape in before.values())
    if values_are_records:
        return len(before) > 1 and bool(after.keys() - before.keys())
    is_nested = pointer.count("/") > 1 and not pointer.endswith((ITEMS, INSIDE_JSON))
    return is_nested and min(len(before), len(after)) > 1 and not before.keys() & after.keys()


def _content_similarity(old: Shape, new: Shape) -> float:
    before, after = (set(shape.lines("")) for shape in (old, new))
    if len(before) > 1 and len(after) > 1:
        return len(before & after) / len(before | after)
    return 0.45 * (old.types - {ABSENT} == new.types - {ABSENT})


def _field_label(pointer: str) -> str:
    path = "".join(_STEP_NOTATION.get(step, f".{unescape(step)}") for step in pointer.split("/")[2:]).removeprefix(".")
    return f'reply field "{path}"' if path else "the reply"


def _describe_types(types: set[str]) -> str:
    return " or ".join("a string of JSON" if name == JSON_STRING else name for name in sorted(types))
