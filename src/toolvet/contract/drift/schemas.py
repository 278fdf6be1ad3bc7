"""Rate the changes to a tool's schemas by their effect on a caller, who writes the input and reads the output."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolvet.contract.drift.change import ContractChange, describe_text_change
from toolvet.core.results import Severity
from toolvet.core.schema import UnusableSchema, subschemas
from toolvet.core.schema.compare import diff_schemas
from toolvet.core.schema.difference import Difference, DifferenceKind
from toolvet.core.wire import Json, as_object

ERROR, WARNING, NOTE = Severity

_SEVERITIES = {
    # The severity of each kind of difference in an input schema, and in an output schema.
    DifferenceKind.TYPE_LOST: (ERROR, NOTE),
    DifferenceKind.TYPE_GAINED: (NOTE, ERROR),
    DifferenceKind.RETYPED: (ERROR, ERROR),
    DifferenceKind.NARROWED: (ERROR, NOTE),
    DifferenceKind.WIDENED: (NOTE, WARNING),
    DifferenceKind.UNDECIDED: (WARNING, NOTE),
    DifferenceKind.REMOVED: (ERROR, ERROR),
    DifferenceKind.ADDED: (NOTE, NOTE),
    DifferenceKind.REQUIRED: (ERROR, NOTE),
    DifferenceKind.OPTIONAL: (NOTE, ERROR),
    DifferenceKind.DEFAULT: (WARNING, NOTE),
}


def input_changes(old: Any, new: Any) -> list[ContractChange]:
    changes = list(_compare_schemas(as_object(old), as_object(new), is_input=True))
    if as_object(old).keys() - {"$schema"}:
        return changes
    # The old schema was empty, so the server may always have required what the new one states.
    return [replace(change, severity=WARNING) if change.severity is ERROR else change for change in changes]


def output_changes(old: Any, new: Any) -> list[ContractChange]:
    if old == new:
        return []
    if new is None:
        return [
            ContractChange(
                ERROR, "the output schema is gone, so nothing in a reply is promised any more", "", old, None
            )
        ]
    if old is None:
        return [ContractChange(NOTE, "there is now an output schema", "", None, new)]
    return list(_compare_schemas(old, new, is_input=False))


def _compare_schemas(old: Any, new: Any, is_input: bool) -> Iterator[ContractChange]:
    if old == new:
        return
    schema_label = "the input" if is_input else "the output"
    try:
        sides = (_default_to_object(old), _default_to_object(new)) if is_input else (old, new)
        differences = diff_schemas(*sides, default_makes_optional=is_input)
    except UnusableSchema as error:
        yield ContractChange(ERROR, f"{schema_label} schema changed and cannot be compared, because {error}", "")
        return
    for difference in differences:
        name = difference.path.removeprefix(".")
        label = f'{"argument" if is_input else "reply field"} "{name}"' if name else schema_label
        yield _rate_difference(difference, f"{label} {difference.summary}", is_input)
    if not differences:
        yield from _find_new_descriptions(old, new, schema_label)


def _rate_difference(difference: Difference, summary: str, is_input: bool) -> ContractChange:
    details = difference.pointer, difference.old, difference.new
    if difference.kind is not DifferenceKind.WORDING:
        return ContractChange(_SEVERITIES[difference.kind][not is_input], summary, *details)
    return (
        ContractChange(NOTE, summary, *details)
        if difference.pointer.endswith("/default")
        else describe_text_change(summary, *details)
    )


def _find_new_descriptions(old: Any, new: Any, schema_label: str) -> Iterator[ContractChange]:
    """Report new descriptions anywhere in the schema, since a model also reads unreferenced definitions."""
    known = {str(node.get("description")) for _, node in subschemas(old)}
    for pointer, node in subschemas(new):
        if (text := node.get("description")) and str(text) not in known:
            yield describe_text_change(
                f"{schema_label} schema holds a new description", f"{pointer}/description", None, text
            )


def _default_to_object(schema: Json) -> Json:
    """Add `"type": "object"` to an input schema that has no type, since arguments are always an object."""
    return schema if "type" in schema else schema | {"type": "object"}
