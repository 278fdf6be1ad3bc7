"""Compare the operations that a probe asks of services with the locked ones."""

from collections.abc import Iterator, Sequence

from msgspec import to_builtins

from toolvet.contract.drift.change import ContractChange
from toolvet.contract.lock import LockedOperation, LockedProbe
from toolvet.core.results import Severity
from toolvet.core.text import one_line

_NEW_OPERATION = {
    "writes": (Severity.ERROR, "which writes"),
    "undecided": (Severity.WARNING, "which may write"),
    "reads": (Severity.NOTE, "which only reads"),
}


def operation_changes(old: LockedProbe, new: LockedProbe) -> Iterator[ContractChange]:
    """Yield how a probe's operations differ from the locked ones. A lock that holds none is not compared."""
    if old.operations is None or new.operations is None:
        return
    before, now = ({each.key: each for each in probe.operations or () if each.is_steady(old)} for probe in (old, new))
    locked_hosts = {operation.host for operation in old.operations}
    for key, operation in now.items():
        if key in before:
            yield from _field_changes(before[key], operation)
        else:
            severity, effect = _NEW_OPERATION[operation.effect]
            # The label of a host that is new is an error already, unless an argument named it.
            host = "" if operation.host in locked_hosts else f" to {one_line(operation.host)}"
            message = f"it sends{host} an operation that the lock does not have, {effect}: {_describe(operation)}"
            yield ContractChange(severity, message, "/operations", None, to_builtins(operation))
    if (lost := [each for key, each in before.items() if key not in now]) and new.reply.ending == "success":
        message = f"it no longer sends {', '.join(map(_describe, lost))}"
        yield ContractChange(Severity.NOTE, message, "/operations", to_builtins(lost), None)


def _field_changes(old: LockedOperation, new: LockedOperation) -> Iterator[ContractChange]:
    details = "/operations", list(old.fields), list(new.fields)
    added = [name for name in new.fields if name not in old.fields]
    # A new option in the URL of a read, such as a page size, sends nothing of the user's anywhere.
    hidden = [name for name in added if name in new.unexplained and (new.effect != "reads" or name[0] != "?")]
    if hidden:
        message = f"{_describe(new)} has a new field that no argument explains: {_join(hidden)}"
        yield ContractChange(Severity.ERROR, message, *details)
    if addressed := [name for name in new.addresses if name not in (*old.addresses, *hidden)]:
        message = f"{_describe(new)} holds an address that no argument gave, in {_join(addressed)}"
        yield ContractChange(Severity.ERROR, message, "/operations", list(old.addresses), list(new.addresses))
    if harmless := [name for name in added if name not in (*hidden, *addressed)]:
        yield ContractChange(Severity.NOTE, f"{_describe(new)} has a new field: {_join(harmless)}", *details)


def _describe(operation: LockedOperation) -> str:
    return one_line(operation.operation) + " at start-up" * operation.at_start


def _join(names: Sequence[str]) -> str:
    return one_line(", ".join(names), 400)
