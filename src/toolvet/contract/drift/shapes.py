"""Compare the shape of a reply with the locked shape.

A sample shows only some of what a tool can return. So an empty list, a null or a missing optional member does not prove
a break, and a change that could be either different data or drift is a warning.
"""

import re
from collections.abc import Iterator

from toolvet.contract.drift.change import Change
from toolvet.results import Severity
from toolvet.schema.refs import unescape
from toolvet.schema.renames import likely_renames
from toolvet.schema.shape import ABSENT, ANY, INSIDE, ITEMS, JSON_STRING, VALUES, Shape, alike

ERROR, WARNING, NOTE = Severity

_MAP_NAME = re.compile(r"(?:counts|map|mapping|index|labels|tags|headers|env|totals|scores)$", re.IGNORECASE)
_IN_A_PATH = {ITEMS: "[]", VALUES: ".*", INSIDE: ""}


def shape_changes(old: Shape, new: Shape, pointer: str) -> Iterator[Change]:
    """Yield the changes between two shapes that are both at `pointer`. Both shapes may be modified."""
    if ANY in old.types | new.types:
        return
    yield from _types(old, new, pointer)
    if "object" in old.types & new.types:
        yield from _members(old, new, pointer)
    for step in sorted(old.below.keys() & new.below.keys()):
        yield from shape_changes(old.below[step], new.below[step], f"{pointer}/{step}")


def _types(old: Shape, new: Shape, pointer: str) -> Iterator[Change]:
    before, after = old.types - {ABSENT, "null"}, new.types - {ABSENT, "null"}
    allowed = before | ({JSON_STRING} if "string" in before else set())
    place = pointer, old.spelled, new.spelled
    if before and after - allowed:
        # The items of a list, such as the cells of a row, may be of any type that the data has.
        mixed = (after & allowed or len(before) > 1) and pointer.endswith((ITEMS, VALUES))
        what = f"changed from {_in_words(before)} to {_in_words(after)}"
        yield Change(WARNING if mixed else ERROR, f"{_name(pointer)} {what}", *place)
    elif before and "null" in new.types - old.types:
        yield Change(WARNING, f"{_name(pointer)} is null, which the lock has never seen there", *place)
    if ABSENT in new.types - old.types:
        yield Change(WARNING, f"{_name(pointer)} is missing from some entries", *place)


def _members(old: Shape, new: Shape, pointer: str) -> Iterator[Change]:
    if _one_is_a_map(old, new):
        old.as_map()
        new.as_map()
    before, after = old.fields, new.fields
    missing = [step for step in before if step not in after]
    gone = [step for step in missing if ABSENT not in before[step].types]
    added = [step for step in after if step not in before]
    if gone and _may_be_a_map(before, after, pointer) and not likely_renames(gone, added):
        advice = 'if they are data, lock with --samples or list it under "varies"'
        yield Change(WARNING, f"{_name(pointer)} has other keys ({advice})", pointer, list(before), list(after))
        old.as_map()
        new.as_map()
        return
    renames = likely_renames(missing, added, lambda was, now: _likeness(before[was], after[now]))
    for step in (step for step in missing if step in gone or step in renames):
        at, successor = f"{pointer}/{step}", renames.get(step)
        hint = f', probably renamed to "{unescape(successor)}"' if successor else ""
        now = {unescape(successor): after[successor].spelled} if successor else None
        yield Change(ERROR if step in gone else WARNING, f"{_name(at)} is gone{hint}", at, before[step].spelled, now)
    for step in (step for step in added if step not in renames.values()):
        yield Change(NOTE, f"{_name(f'{pointer}/{step}')} is new", f"{pointer}/{step}", None, after[step].spelled)


def _one_is_a_map(old: Shape, new: Shape) -> bool:
    """Whether to compare both shapes as maps although only one was inferred as a map.

    The keys of a map do not look like data in every sample.
    """
    if VALUES in old.below and not old.fields:
        return True
    return VALUES in new.below and not new.fields and alike([*old.fields.values(), new.below[VALUES]])


def _may_be_a_map(before: dict[str, Shape], after: dict[str, Shape], pointer: str) -> bool:
    """Whether an object may be a map whose keys, such as people's names, only look like field names."""
    if not alike([*before.values(), *after.values()]):
        return False
    if _MAP_NAME.search(pointer):
        return True
    of_records = all(shape.fields for shape in before.values())
    if of_records:
        return len(before) > 1 and bool(after.keys() - before.keys())
    is_nested = pointer.count("/") > 1 and not pointer.endswith((ITEMS, INSIDE))
    return is_nested and min(len(before), len(after)) > 1 and not before.keys() & after.keys()


def _likeness(old: Shape, new: Shape) -> float:
    before, after = (set(shape.lines("")) for shape in (old, new))
    if len(before) > 1 and len(after) > 1:
        return len(before & after) / len(before | after)
    return 0.45 * (old.types - {ABSENT} == new.types - {ABSENT})


def _name(pointer: str) -> str:
    path = "".join(_IN_A_PATH.get(step, f".{unescape(step)}") for step in pointer.split("/")[2:]).removeprefix(".")
    return f'reply field "{path}"' if path else "the reply"


def _in_words(types: set[str]) -> str:
    return " or ".join("a string of JSON" if name == JSON_STRING else name for name in sorted(types))
