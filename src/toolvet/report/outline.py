"""Group and order the results for the reports that people read: terminal, Markdown and HTML.

Findings come first, the most severe at the top. Results that differ only in their tool are merged into one entry, so
that sixty untested tools do not hide the one that failed.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from toolvet.core.results import Evidence, Reason, Report, Result, Severity, State, verdict_of
from toolvet.core.text import count, one_line

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Mark(NamedTuple):
    """How a result's state is displayed. The symbol and the label each tell states apart without colour."""

    key: str
    symbol: str
    label: str


ERROR = Mark("error", "✖", "error")
WARNING = Mark("warning", "▲", "warning")
NOTE = Mark("note", "•", "note")
ACCEPTED = Mark("accepted", "≈", "accepted")
SENSOR_FAILED = Mark("sensor-failed", "!", "sensor failed")
NOT_TESTED = Mark("untested", "?", "not tested")
NO_FINDING = Mark("clear", "✓", "no finding observed")
MARKS = (ERROR, WARNING, NOTE, ACCEPTED, SENSOR_FAILED, NOT_TESTED, NO_FINDING)
"""All marks, in the order in which a report lists results."""

MAX_SHOWN_IN_FULL = 5
REASON_LABELS = {Reason.CAPABILITY_ABSENT: "no sensor for it", Reason.EVIDENCE_MISSING: "nothing exercised it"}

_BY_SEVERITY = {Severity.ERROR: ERROR, Severity.WARNING: WARNING, Severity.NOTE: NOTE}
_BY_STATE = {State.SENSOR_FAILED: SENSOR_FAILED, State.NOT_TESTED: NOT_TESTED, State.NO_FINDING_OBSERVED: NO_FINDING}


def mark_of(result: Result) -> Mark:
    if result.state is State.FINDING and result.accepted is not None:
        return ACCEPTED
    return mark_for_state(result.state, result.severity)


def mark_for_state(state: State, severity: Severity | None = None) -> Mark:
    return _BY_SEVERITY[severity or Severity.ERROR] if state is State.FINDING else _BY_STATE[state]


def group_by_mark(results: Iterable[Result]) -> dict[Mark, list[Result]]:
    return group_by(sorted(results, key=lambda result: MARKS.index(mark_of(result))), mark_of)


def most_severe(results: Iterable[Result]) -> Result:
    return min(results, key=lambda result: MARKS.index(mark_of(result)))


def subject_of(result: Result) -> str:
    return "/".join(part for part in (result.server, result.tool) if part is not None)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class ResultGroup:
    """Results that a report shows as one entry, because they say the same about one server or several of its tools."""

    def __init__(self, results: list[Result], shown: Result | None = None) -> None:
        self.results = results
        self.result = shown or results[0]
        self.tools = list(dict.fromkeys(result.tool for result in results if result.tool is not None))
        self.checks = list(dict.fromkeys(result.check for result in results))

    @property
    def mark(self) -> Mark:
        return mark_of(self.result)

    @property
    def evidence(self) -> list[Evidence]:
        """The evidence, without the summaries that only repeat the message."""
        message = self.result.message.lower()
        return [
            replace(each, summary="") if each.pointer and each.summary.lower() in message else each
            for each in self.result.evidence
        ]

    @property
    def subject(self) -> str:
        if len(self.tools) > 1:
            return f"{self.result.server or ''} ({count(len(self.tools), 'tool')})".lstrip()
        return subject_of(self.result)


class Outline:
    """A report's results, grouped by state and sorted by severity."""

    def __init__(self, report: Report, fail_on: Severity = Severity.ERROR) -> None:
        self.verdict = verdict_of(report.results, report.incomplete, fail_on)
        self.incomplete = report.incomplete
        ordered = sorted(report.results, key=lambda result: MARKS.index(mark_of(result)))
        states = group_by(ordered, lambda result: result.state)
        self.findings = _fold_alike(_merge_across_tools(states.get(State.FINDING, [])))
        self.sensor_failures = _merge_across_checks(_merge_across_tools(states.get(State.SENSOR_FAILED, [])))
        self.untested = _merge_across_checks(_fold_alike(_merge_across_tools(states.get(State.NOT_TESTED, []))))
        self.no_finding = group_by(states.get(State.NO_FINDING_OBSERVED, []), lambda result: result.server)
        self.counts = Counter(map(mark_of, ordered))
        self.servers = group_by(ordered, lambda result: result.server)
        """The results of each server. Servers with the most severe results come first."""

    @property
    def counts_text(self) -> str:
        """The number of results with each mark, such as "1 error, 2 not tested"."""
        return ", ".join(format_count(mark, number) for mark, number in self.counts.items()) or "nothing was checked"


def split_full_and_brief(entries: list[ResultGroup]) -> Iterator[tuple[list[ResultGroup], list[ResultGroup]]]:
    """Group entries by mark, server and check, and split each group into those shown in full and those in brief."""
    for similar in group_by(entries, lambda entry: (entry.mark, entry.result.server, entry.result.check)).values():
        cut = MAX_SHOWN_IN_FULL if len(similar) > 2 * MAX_SHOWN_IN_FULL else len(similar)
        yield similar[:cut], similar[cut:]


def join_names(names: list[str], limit: int) -> str:
    """Join the first `limit` names, and say how many more there are."""
    listed = ", ".join(one_line(name, 80) for name in names[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"


def count_by_family(results: list[Result]) -> str:
    """Count results by the first part of their check id, such as "3 health checks, 12 protocol checks"."""
    families = group_by(results, lambda result: result.check.partition(".")[0])
    return ", ".join(count(len(members), f"{family} check") for family, members in families.items())


def format_count(mark: Mark, number: int) -> str:
    """Describe a number of results with this mark, such as "2 errors" or "3 not tested"."""
    if mark in (ERROR, WARNING, NOTE):
        return count(number, mark.label)
    if mark is SENSOR_FAILED:
        return count(number, "sensor failure")
    return f"{number:,} {'with no finding' if mark is NO_FINDING else mark.label}"


def _merge_across_tools(results: list[Result]) -> list[ResultGroup]:
    def merge_key(result: Result) -> Hashable:
        if result.tool is None:
            return id(result)
        if result.check.startswith("audit.") and result.state is State.FINDING:
            # The message holds what was found. The first tool's evidence serves as an example for the others.
            return result.check, mark_of(result), result.accepted, result.server, result.message
        return result.check, mark_of(result), result.accepted, result.reproduce, _cause_key(result)

    return [ResultGroup(similar) for similar in group_by(results, merge_key).values()]


def _fold_alike(entries: list[ResultGroup]) -> list[ResultGroup]:
    """Fold an audit's entries whose messages start alike, if they cover many tools. Errors always stay as they are."""

    def fold_key(entry: ResultGroup) -> Hashable:
        result = entry.result
        if not entry.tools or entry.mark is ERROR or not result.check.startswith("audit."):
            return id(entry)
        return result.server, result.check, entry.mark, result.accepted, _first_clause(result.message)

    folded = []
    for alike in group_by(entries, fold_key).values():
        results = [result for entry in alike for result in entry.results]
        if len(alike) > 1 and len(results) > MAX_SHOWN_IN_FULL:
            message = f"{_first_clause(results[0].message)}. The JSON report has the details for each tool."
            alike = [ResultGroup(results, replace(alike[0].result, message=message, evidence=(), reproduce=None))]
        folded += alike
    return folded


def _first_clause(message: str) -> str:
    return re.split(r"[.:](?: |$)", message, maxsplit=1)[0]


def _merge_across_checks(entries: list[ResultGroup]) -> list[ResultGroup]:
    """Merge entries with the same cause. A tool that no call exercised, for example, leaves several checks untested."""
    similar = group_by(entries, lambda entry: (tuple(entry.tools), _cause_key(entry.result)))
    return [
        ResultGroup([result for entry in group for result in entry.results], group[0].result)
        for group in similar.values()
    ]


def _cause_key(result: Result) -> Hashable:
    return result.server, result.reason, result.message, repr(result.evidence)
