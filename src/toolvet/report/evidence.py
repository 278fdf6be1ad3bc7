"""Turn evidence into lines that any format can print. All returned text has passed through `visible`."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from msgspec import UNSET

from toolvet.core.results import Evidence, Result
from toolvet.core.text import clip, one_line, visible
from toolvet.report.advice import advice_for

MAX_VALUE_CHARS = 20_000
_MAX_INLINE_CHARS = 72
_MAX_COMPARED_WORDS = 2_000

_SIDE_LABELS = {"state": ("Expected", "Found"), "reply": ("Expected", "Found"), "variant": ("Server", "Variant")}
"""What `old` and `new` are in the kinds of evidence that do not show a change over time."""

LineRole = Literal["summary", "old", "new", "detail"]


class EvidenceLine(NamedTuple):
    """One line of evidence. Its role decides how it is styled."""

    role: LineRole
    text: str


class DiffSpan(NamedTuple):
    """A piece of an old or a new value, and whether it differs from the other value."""

    text: str
    changed: bool


def format_value(value: Any) -> str:
    """Format a JSON value for reading: prose unquoted, short values on one line, and the rest indented."""
    if isinstance(value, str) and (" " in value.strip() or "\n" in value):
        text = value
    elif len(text := json.dumps(value, ensure_ascii=False, default=str)) > _MAX_INLINE_CHARS:
        text = json.dumps(value, ensure_ascii=False, default=str, indent=2)
    return visible(clip(text, MAX_VALUE_CHARS))


def format_summary(evidence: Evidence, with_event: bool = True) -> str:
    """Return the evidence's summary on one line, with its JSON pointer and its event number."""
    summary = one_line(evidence.summary, 1_500)
    if evidence.pointer and evidence.pointer not in evidence.summary:
        summary = f"{summary} (at {one_line(evidence.pointer)})" if summary else f"at {one_line(evidence.pointer)}"
    return summary if evidence.event is None or not with_event else f"{summary} [event {evidence.event}]"


def side_labels(evidence: Evidence) -> tuple[str, str] | None:
    """Return the headings of the evidence's old and new value, or None if its one value is a measurement."""
    return None if evidence.kind == "latency" else _SIDE_LABELS.get(evidence.kind, ("Before", "After"))


def is_diff(evidence: Evidence) -> bool:
    """Whether the evidence's detail is a line diff, which makes its `old` and `new` redundant."""
    lines = (evidence.detail or "").split("\n")
    compares = evidence.kind == "diff" or evidence.old is not UNSET or evidence.new is not UNSET
    signs = {line[:1] for line in lines}
    return compares and bool(signs & {"+", "-"}) and signs <= {"", " ", "+", "-", "@"}


def evidence_lines(evidence: Evidence) -> Iterator[EvidenceLine]:
    yield EvidenceLine("summary", format_summary(evidence))
    detail = visible(clip(evidence.detail, MAX_VALUE_CHARS)).rstrip("\n").split("\n") if evidence.detail else []
    if is_diff(evidence):
        roles: dict[str, LineRole] = {"-": "old", "+": "new"}
        yield from (EvidenceLine(roles.get(text[:1], "detail"), text) for text in detail)
        return
    prefixes = [f"{label.lower()}: " for label in _SIDE_LABELS.get(evidence.kind, ())] or ["- ", "+ "]
    if evidence.old is not UNSET:
        yield from (EvidenceLine("old", prefixes[0] + text) for text in format_value(evidence.old).split("\n"))
    if evidence.new is not UNSET:
        yield from (EvidenceLine("new", prefixes[1] + text) for text in format_value(evidence.new).split("\n"))
    yield from (EvidenceLine("detail", text) for text in detail)


def format_result(result: Result) -> str:
    """Return a whole result as plain lines, for formats that have a single text field for it."""
    text = [visible(result.message)]
    for evidence in result.evidence:
        text += [("  " if line.role == "summary" else "    ") + line.text for line in evidence_lines(evidence)]
    if result.accepted is not None:
        text.append(f"Accepted: {visible(result.accepted)}")
    if advice := advice_for(result):
        text.append(f"Next: {advice}")
    if result.reproduce:
        text.append(f"Reproduce: {visible(result.reproduce)}")
    return "\n".join(text)


def diff_values(evidence: Evidence) -> tuple[list[DiffSpan] | None, list[DiffSpan] | None]:
    """Return the old and the new value, with their differences marked. A value that does not exist is None."""
    old, new = (None if value is UNSET else format_value(value) for value in (evidence.old, evidence.new))
    if old is None and new is None and is_diff(evidence):
        rows = [line for line in evidence_lines(evidence) if line.role != "summary"]
        old, new = (_side_of_diff(rows, other) for other in ("new", "old"))
    if old is not None and new is not None:
        return _diff_words(old, new)
    return None if old is None else [DiffSpan(old, False)], None if new is None else [DiffSpan(new, False)]


def _side_of_diff(rows: list[EvidenceLine], other_side: LineRole) -> str | None:
    """Join one side's lines. The header of a hunk becomes a gap, or is dropped if it comes first."""
    lines = ["…" if row.text.startswith("@@") else row.text[1:] for row in rows if row.role != other_side]
    return "\n".join(lines[rows[0].text.startswith("@@") :]) or None


def _diff_words(old: str, new: str) -> tuple[list[DiffSpan], list[DiffSpan]]:
    """Split both texts into spans of words that they share and spans of words that differ."""
    before, after = (re.findall(r"\w+|\s+|.", text, re.DOTALL) for text in (old, new))
    if max(len(before), len(after)) > _MAX_COMPARED_WORDS:  # The comparison is quadratic.
        return [DiffSpan(old, True)], [DiffSpan(new, True)]
    opcodes = SequenceMatcher(str.isspace, before, after, autojunk=False).get_opcodes()
    return (
        [DiffSpan("".join(before[start:end]), tag != "equal") for tag, start, end, _, _ in opcodes if end > start],
        [DiffSpan("".join(after[start:end]), tag != "equal") for tag, _, _, start, end in opcodes if end > start],
    )
