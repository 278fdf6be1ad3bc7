"""The report on a terminal or in a CI log: findings first, then untested checks, then a summary of the rest."""

from collections.abc import Callable
from typing import IO

from toolvet.report.outline import CLEAR, REASONS, Entry, Outline, batches, by_family, some
from toolvet.report.screen import STYLES, Screen, badge
from toolvet.results import Report, Result, Severity
from toolvet.text import clip, count, one_line

Section = Callable[[Screen, Report], None]
"""A function that prints a command's own section, such as the audit's table, after the findings."""

MOST_EVIDENCE = 6
MOST_NAMES = 12
_VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def show(
    report: Report, section: Section | None = None, *, fail_on: Severity = Severity.ERROR, file: IO[str] | None = None
) -> None:
    screen, outline = Screen(file), Outline(report, fail_on)
    for in_full, in_brief in batches(outline.findings + outline.blind):
        for entry in in_full:
            _entry(screen, entry)
        if in_brief:
            _briefly(screen, in_brief)
    if section:
        screen.gap()
        section(screen, report)
    if outline.untested:
        screen.heading("Not tested")
        for entry in outline.untested:
            _untested(screen, entry)
    if outline.clear:
        screen.heading("No finding observed")
        for server, results in outline.clear.items():
            _clear(screen, server, results)
    _verdict(screen, outline)


def _entry(screen: Screen, entry: Entry) -> None:
    result = entry.result
    screen.gap()
    subject = f"  {one_line(entry.subject)}" if entry.subject else ""
    screen.line(badge(entry.mark), (subject, "bold"), (f"  {', '.join(entry.checks)}", "dim"))
    screen.line(clip(result.message, 4_000), indent=4)
    _details(screen, entry)
    if result.accepted is not None:
        screen.line(("accepted: ", "dim"), result.accepted, indent=4)
    if result.reproduce:
        screen.line(("reproduce: ", "dim"), (result.reproduce, "cyan"), indent=4, wrap=False)


def _briefly(screen: Screen, entries: list[Entry]) -> None:
    screen.gap()
    screen.line(badge(entries[0].mark), (f"  and {len(entries):,} more", "bold"), (f"  {entries[0].checks[0]}", "dim"))
    for entry in entries:
        screen.line((f"{one_line(entry.subject)}  ", "bold"), one_line(entry.result.message, 500), indent=4)


def _details(screen: Screen, entry: Entry) -> None:
    if len(entry.tools) > 1:
        screen.line(("tools: ", "dim"), some(entry.tools, MOST_NAMES), indent=4)
    for evidence in entry.evidence[:MOST_EVIDENCE]:
        screen.evidence(evidence)
    if (left := len(entry.result.evidence) - MOST_EVIDENCE) > 0:
        screen.more(count(left, "more observation"), indent=4)


def _untested(screen: Screen, entry: Entry) -> None:
    reason = REASONS.get(entry.result.reason) if entry.result.reason else None
    about = ", ".join(entry.checks) + (f" ({reason})" if reason else "")
    subject = f"{one_line(entry.subject)}  " if entry.subject else ""
    screen.line((f"{entry.mark.symbol} ", STYLES[entry.mark.key]), (subject, "bold"), (about, "dim"), indent=2)
    screen.line(clip(entry.result.message, 4_000), indent=4)
    _details(screen, entry)


def _clear(screen: Screen, server: str | None, results: list[Result]) -> None:
    """Print a count of a server's checks without a finding. Health checks are listed too, to show their timings."""
    health = [result for result in results if result.check.startswith("health.")]
    counts = by_family(results)
    name = f"{one_line(server)}  " if server else ""
    screen.line((f"{CLEAR.symbol} ", STYLES[CLEAR.key]), (name, "bold"), counts, indent=2)
    for result in health[:MOST_NAMES]:
        label = " ".join(filter(None, [result.check, result.tool]))
        screen.line((f"{one_line(label)}: {one_line(result.message)}", "dim"), indent=4)
    if len(health) > MOST_NAMES:
        screen.more(count(len(health) - MOST_NAMES, "more health check"), indent=4)


def _verdict(screen: Screen, outline: Outline) -> None:
    if outline.incomplete:
        screen.heading("Incomplete")
        for gap in outline.incomplete:
            screen.line(gap, indent=2)
    screen.gap()
    screen.line((f"{outline.verdict}: ", _VERDICT_STYLES[outline.exit_code]), f"{outline.tally}.")
