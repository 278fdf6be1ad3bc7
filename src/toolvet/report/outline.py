"""What every report for people says, and in which order.

Findings come first, the gravest at the top. Results that differ only in their tool are folded into one
entry, so that a server with sixty untested tools does not bury the one that failed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from toolvet.results import Reason, Report, Result, Severity, State
from toolvet.text import count

K = TypeVar("K", bound=Hashable)


class Mark(NamedTuple):
    """How a state looks. The symbol and the label each tell states apart without colour."""

    key: str
    symbol: str
    label: str


ERROR = Mark("error", "✖", "error")
WARNING = Mark("warning", "▲", "warning")
NOTE = Mark("note", "•", "note")
ACCEPTED = Mark("accepted", "≈", "accepted")
BLIND = Mark("blind", "!", "sensor failed")
UNTESTED = Mark("untested", "?", "not tested")
CLEAR = Mark("clear", "✓", "no finding observed")
MARKS = (ERROR, WARNING, NOTE, ACCEPTED, BLIND, UNTESTED, CLEAR)
"""In the order of a report."""

REASONS = {Reason.CAPABILITY_ABSENT: "no sensor for it", Reason.EVIDENCE_MISSING: "nothing exercised it"}

_BY_SEVERITY = {Severity.ERROR: ERROR, Severity.WARNING: WARNING, Severity.NOTE: NOTE}
_BY_STATE = {State.SENSOR_FAILED: BLIND, State.NOT_TESTED: UNTESTED, State.NO_FINDING_OBSERVED: CLEAR}


def mark_of(result: Result) -> Mark:
    if result.state is not State.FINDING:
        return _BY_STATE[result.state]
    return ACCEPTED if result.accepted is not None else _BY_SEVERITY[result.severity or Severity.ERROR]


def subject_of(result: Result) -> str:
    return "/".join(part for part in (result.server, result.tool) if part is not None)


def grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


class Entry(NamedTuple):
    """One thing that was said of a server, or of some of its tools alike."""

    result: Result
    tools: list[str]
    checks: list[str]

    @property
    def mark(self) -> Mark:
        return mark_of(self.result)

    @property
    def subject(self) -> str:
        if len(self.tools) > 1:
            return f"{self.result.server or ''} ({count(len(self.tools), 'tool')})".lstrip()
        return subject_of(self.result)


class Outline:
    def __init__(self, report: Report, fail_on: Severity = Severity.ERROR) -> None:
        self.exit_code = report.exit_code(fail_on)
        self.incomplete = report.incomplete
        ordered = sorted(report.results, key=lambda result: MARKS.index(mark_of(result)))
        states = grouped(ordered, lambda result: result.state)
        self.findings = _fold_tools(states.get(State.FINDING, []))
        self.blind = _fold_checks(_fold_tools(states.get(State.SENSOR_FAILED, [])))
        self.untested = _fold_checks(_fold_tools(states.get(State.NOT_TESTED, [])))
        self.clear = grouped(states.get(State.NO_FINDING_OBSERVED, []), lambda result: result.server)
        self.counts = Counter(map(mark_of, ordered))

    @property
    def verdict(self) -> str:
        """Never "passed" or "safe": a report says what was observed."""
        if self.exit_code == 1:
            return "Failed"
        if self.exit_code == 3:
            return "Incomplete"
        return "No failing finding" if self.findings else "No finding observed"

    @property
    def tally(self) -> str:
        return ", ".join(amount(mark, number) for mark, number in self.counts.items()) or "nothing was checked"


def amount(mark: Mark, number: int) -> str:
    if mark in (ERROR, WARNING, NOTE):
        return count(number, mark.label)
    if mark is BLIND:
        return count(number, "sensor failure")
    return f"{number:,} {'with no finding' if mark is CLEAR else mark.label}"


def _fold_tools(results: list[Result]) -> list[Entry]:
    def likeness(result: Result) -> Hashable:
        if result.tool is None or result.evidence:
            return id(result)
        return (
            result.server,
            result.check,
            mark_of(result),
            result.reason,
            result.message,
            result.accepted,
            result.reproduce,
        )

    return [
        Entry(alike[0], list(dict.fromkeys(each.tool for each in alike if each.tool is not None)), [alike[0].check])
        for alike in grouped(results, likeness).values()
    ]


def _fold_checks(entries: list[Entry]) -> list[Entry]:
    """One cause, such as a tool that no call exercised, usually leaves several checks without an answer."""
    folded: dict[Hashable, Entry] = {}
    for entry in entries:
        result = entry.result
        key = result.server, tuple(entry.tools), result.reason, result.message, repr(result.evidence)
        if (known := folded.setdefault(key, entry)) is not entry and result.check not in known.checks:
            known.checks.append(result.check)
    return list(folded.values())
