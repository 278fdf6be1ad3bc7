"""The record of one difference from the lock, and the conversion of such differences to findings."""

from collections.abc import Iterable
from difflib import unified_diff
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolvet.core.results import Check, Evidence, Result, Severity
from toolvet.core.text import count, one_line

_MAX_CHANGES_IN_MESSAGE = 3
_MAX_DIFF_LINES = 2_000


class ContractChange(Struct, frozen=True):
    """One difference from the lock. Its severity says how badly it affects a caller."""

    severity: Severity
    summary: str
    pointer: str
    """A JSON pointer into the server's entry in the lock or, for a reply, into its shape."""
    old: Any = None
    new: Any = None
    diff: str | None = None

    def with_prefix(self, pointer: str) -> "ContractChange":
        """Return this change with `pointer` put in front of its own."""
        return replace(self, pointer=pointer + self.pointer)


def describe_text_change(summary: str, pointer: str, old: Any, new: Any) -> ContractChange:
    """Describe a change to text that a model reads. A model obeys such text, so any changed word is a warning."""
    if not isinstance(old or "", str) or not isinstance(new or "", str):
        return ContractChange(Severity.WARNING, summary, pointer, old, new)
    if (old or "").split() == (new or "").split():
        return ContractChange(Severity.NOTE, f"{summary} (only its spacing)", pointer, old, new)
    lines = [
        line for line in list(unified_diff(_split_lines(old), _split_lines(new), n=1))[2:] if not line.startswith("@@")
    ]
    diff = "\n".join(f"{line[0]} {part}" for line in lines for part in line[1:].split("\n"))
    return ContractChange(Severity.WARNING, summary, pointer, old, new, diff)


def to_findings(check: Check, changes: Iterable[ContractChange], prefix: str = "") -> list[Result]:
    """Return one finding for each severity, so that a breaking change is never hidden among compatible ones."""
    changes = list(changes)
    by_severity = {severity: [change for change in changes if change.severity is severity] for severity in Severity}
    return [
        check.finding(severity, _summarize(group, prefix), map(_to_evidence, group))
        for severity, group in by_severity.items()
        if group
    ]


def _split_lines(text: str | None) -> list[str]:
    return text.split("\n", _MAX_DIFF_LINES) if text else []


def _summarize(changes: list[ContractChange], prefix: str) -> str:
    summaries = [one_line(change.summary, 400) for change in changes[:_MAX_CHANGES_IN_MESSAGE]]
    if omitted := len(changes) - len(summaries):
        summaries.append(f"and {count(omitted, 'more change')}")
    text = "; ".join(summaries)
    return f"{prefix}: {text}." if prefix else f"{text[0].upper()}{text[1:]}."


def _to_evidence(change: ContractChange) -> Evidence:
    kind = "diff" if change.diff else "drift"
    return Evidence(kind, change.summary, change.pointer, change.old, change.new, change.diff)
