"""The record of one difference from the lock, and the conversion of such differences to findings."""

from collections.abc import Iterable
from difflib import unified_diff
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolvet.results import Check, Evidence, Result, Severity
from toolvet.text import count, one_line

_MOST_IN_MESSAGE = 3
_MOST_DIFFED_LINES = 2_000


class Change(Struct, frozen=True):
    """One difference from the lock. Its severity says how badly it affects a caller."""

    severity: Severity
    summary: str
    pointer: str
    """A JSON pointer into the server's entry in the lock or, for a reply, into its shape."""
    old: Any = None
    new: Any = None
    diff: str | None = None

    def under(self, pointer: str) -> "Change":
        """Return this change with `pointer` put in front of its own."""
        return replace(self, pointer=pointer + self.pointer)


def reworded(summary: str, pointer: str, old: Any, new: Any) -> Change:
    """Describe a change to text that a model reads. A model obeys such text, so any changed word is a warning."""
    if not isinstance(old or "", str) or not isinstance(new or "", str):
        return Change(Severity.WARNING, summary, pointer, old, new)
    if (old or "").split() == (new or "").split():
        return Change(Severity.NOTE, f"{summary} (only its spacing)", pointer, old, new)
    lines = [line for line in list(unified_diff(_lines(old), _lines(new), n=1))[2:] if not line.startswith("@@")]
    diff = "\n".join(f"{line[0]} {part}" for line in lines for part in line[1:].split("\n"))
    return Change(Severity.WARNING, summary, pointer, old, new, diff)


def findings(check: Check, changes: Iterable[Change], lead: str = "") -> list[Result]:
    """Return one finding for each severity, so that a breaking change is never hidden among compatible ones."""
    changes = list(changes)
    by_severity = {severity: [change for change in changes if change.severity is severity] for severity in Severity}
    return [
        check.finding(severity, _message(alike, lead), map(_evidence, alike))
        for severity, alike in by_severity.items()
        if alike
    ]


def _lines(text: str | None) -> list[str]:
    return text.split("\n", _MOST_DIFFED_LINES) if text else []


def _message(changes: list[Change], lead: str) -> str:
    told = [one_line(change.summary, 400) for change in changes[:_MOST_IN_MESSAGE]]
    if left := len(changes) - len(told):
        told.append(f"and {count(left, 'more change')}")
    text = "; ".join(told)
    return f"{lead}: {text}." if lead else f"{text[0].upper()}{text[1:]}."


def _evidence(change: Change) -> Evidence:
    kind = "diff" if change.diff else "drift"
    return Evidence(kind, change.summary, change.pointer, change.old, change.new, change.diff)
