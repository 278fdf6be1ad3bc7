"""Rate the changes to a tool's schemas by their effect on a caller, who writes the input and reads the output."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolvet.contract.drift.change import Change, reworded
from toolvet.results import Severity
from toolvet.schema import UnusableSchema, subschemas
from toolvet.schema.compare import differences
from toolvet.schema.difference import Difference, Kind
from toolvet.wire import Json, as_object

ERROR, WARNING, NOTE = Severity

_EFFECT = {
    # The severity of each kind of difference in an input schema, and in an output schema.
    Kind.TYPE_LOST: (ERROR, NOTE),
    Kind.TYPE_GAINED: (NOTE, ERROR),
    Kind.RETYPED: (ERROR, ERROR),
    Kind.NARROWED: (ERROR, NOTE),
    Kind.WIDENED: (NOTE, WARNING),
    Kind.UNDECIDED: (WARNING, NOTE),
    Kind.REMOVED: (ERROR, ERROR),
    Kind.ADDED: (NOTE, NOTE),
    Kind.REQUIRED: (ERROR, NOTE),
    Kind.OPTIONAL: (NOTE, ERROR),
    Kind.DEFAULT: (WARNING, NOTE),
}


def input_changes(old: Any, new: Any) -> list[Change]:
    changes = list(_changes(as_object(old), as_object(new), is_input=True))
    if as_object(old).keys() - {"$schema"}:
        return changes
    # The old schema was empty, so the server may always have required what the new one states.
    return [replace(change, severity=WARNING) if change.severity is ERROR else change for change in changes]


def output_changes(old: Any, new: Any) -> list[Change]:
    if old == new:
        return []
    if new is None:
        return [Change(ERROR, "the output schema is gone, so nothing in a reply is promised any more", "", old, None)]
    if old is None:
        return [Change(NOTE, "there is now an output schema", "", None, new)]
    return list(_changes(old, new, is_input=False))


def _changes(old: Any, new: Any, is_input: bool) -> Iterator[Change]:
    if old == new:
        return
    whole = "the input" if is_input else "the output"
    try:
        sides = (_an_object(old), _an_object(new)) if is_input else (old, new)
        found = differences(*sides, defaults_fill_in=is_input)
    except UnusableSchema as error:
        yield Change(ERROR, f"{whole} schema changed and cannot be compared, because {error}", "")
        return
    for difference in found:
        name = difference.path.removeprefix(".")
        subject = f'{"argument" if is_input else "reply field"} "{name}"' if name else whole
        yield _change(difference, f"{subject} {difference.what}", is_input)
    if not found:
        yield from _text_out_of_the_way(old, new, whole)


def _change(difference: Difference, summary: str, is_input: bool) -> Change:
    place = difference.pointer, difference.old, difference.new
    if difference.kind is not Kind.WORDING:
        return Change(_EFFECT[difference.kind][not is_input], summary, *place)
    return Change(NOTE, summary, *place) if difference.pointer.endswith("/default") else reworded(summary, *place)


def _text_out_of_the_way(old: Any, new: Any, whole: str) -> Iterator[Change]:
    """Report new descriptions anywhere in the schema, since a model also reads unreferenced definitions."""
    known = {str(node.get("description")) for _, node in subschemas(old)}
    for pointer, node in subschemas(new):
        if (text := node.get("description")) and str(text) not in known:
            yield reworded(f"{whole} schema holds a new description", f"{pointer}/description", None, text)


def _an_object(schema: Json) -> Json:
    """Add `"type": "object"` to an input schema that has no type, since arguments are always an object."""
    return schema if "type" in schema else schema | {"type": "object"}
