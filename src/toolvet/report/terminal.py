"""The report on a terminal or in a CI log: findings first, then untested checks, then a summary of the rest."""

from collections.abc import Callable
from typing import IO

from toolvet.core.results import Result, Severity
from toolvet.core.text import clip, count, one_line
from toolvet.report.advice import advice_for
from toolvet.report.outline import (
    NO_FINDING,
    REASON_LABELS,
    Outline,
    ResultGroup,
    count_by_family,
    join_names,
    split_full_and_brief,
)
from toolvet.report.publish import AnyReport
from toolvet.report.screen import STYLES, Screen, badge

SectionPrinter = Callable[[Screen, AnyReport], None]
"""A function that prints a command's own section, such as the audit's table."""

MAX_EVIDENCE = 6
MAX_NAMES = 12
_VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def print_report(
    report: AnyReport,
    section: SectionPrinter[AnyReport] | None = None,
    *,
    lead: SectionPrinter[AnyReport] | None = None,
    fail_on: Severity = Severity.ERROR,
    file: IO[str] | None = None,
) -> None:
    screen, outline = Screen(file), Outline(report, fail_on)
    if lead:
        lead(screen, report)
    for in_full, in_brief in split_full_and_brief(outline.findings + outline.sensor_failures):
        for group in in_full:
            _print_group(screen, group)
        if in_brief:
            _print_brief_list(screen, in_brief)
        if advice := advice_for(in_full[0].result):
            screen.line(("next: ", "dim"), advice, indent=4)
    if section:
        screen.blank_line()
        section(screen, report)
    if outline.untested:
        screen.heading("Not tested")
        for group in outline.untested:
            _print_untested(screen, group)
    if outline.no_finding:
        screen.heading("No finding observed")
        for server, results in outline.no_finding.items():
            _print_no_finding(screen, server, results)
    _print_verdict(screen, outline)


def _print_group(screen: Screen, group: ResultGroup) -> None:
    result = group.result
    screen.blank_line()
    subject = f"  {one_line(group.subject)}" if group.subject else ""
    screen.line(badge(group.mark), (subject, "bold"), (f"  {', '.join(group.checks)}", "dim"))
    screen.line(clip(result.message, 4_000), indent=4)
    _print_details(screen, group)
    if result.accepted is not None:
        screen.line(("accepted: ", "dim"), result.accepted, indent=4)
    if result.reproduce:
        screen.line(("reproduce: ", "dim"), (result.reproduce, "cyan"), indent=4, wrap=False)


def _print_brief_list(screen: Screen, groups: list[ResultGroup]) -> None:
    screen.blank_line()
    screen.line(badge(groups[0].mark), (f"  and {len(groups):,} more", "bold"), (f"  {groups[0].checks[0]}", "dim"))
    for group in groups:
        screen.line((f"{one_line(group.subject)}  ", "bold"), one_line(group.result.message, 500), indent=4)


def _print_details(screen: Screen, group: ResultGroup) -> None:
    if len(group.tools) > 1:
        screen.line(("tools: ", "dim"), join_names(group.tools, MAX_NAMES), indent=4)
    for evidence in group.evidence[:MAX_EVIDENCE]:
        screen.evidence(evidence)
    if (omitted := len(group.result.evidence) - MAX_EVIDENCE) > 0:
        screen.note_omitted(count(omitted, "more observation"), indent=4)


def _print_untested(screen: Screen, group: ResultGroup) -> None:
    reason = REASON_LABELS.get(group.result.reason) if group.result.reason else None
    checks = ", ".join(group.checks) + (f" ({reason})" if reason else "")
    subject = f"{one_line(group.subject)}  " if group.subject else ""
    screen.line((f"{group.mark.symbol} ", STYLES[group.mark.key]), (subject, "bold"), (checks, "dim"), indent=2)
    screen.line(clip(group.result.message, 4_000), indent=4)
    _print_details(screen, group)


def _print_no_finding(screen: Screen, server: str | None, results: list[Result]) -> None:
    """Print a count of a server's checks without a finding. Health checks are listed too, to show their timings."""
    health = [result for result in results if result.check.startswith("health.")]
    counts = count_by_family(results)
    name = f"{one_line(server)}  " if server else ""
    screen.line((f"{NO_FINDING.symbol} ", STYLES[NO_FINDING.key]), (name, "bold"), counts, indent=2)
    for result in health[:MAX_NAMES]:
        label = " ".join(filter(None, [result.check, result.tool]))
        screen.line((f"{one_line(label)}: {one_line(result.message)}", "dim"), indent=4)
    if len(health) > MAX_NAMES:
        screen.note_omitted(count(len(health) - MAX_NAMES, "more health check"), indent=4)


def _print_verdict(screen: Screen, outline: Outline) -> None:
    if outline.incomplete:
        screen.heading("Incomplete")
        for gap in outline.incomplete:
            screen.line(gap, indent=2)
    screen.blank_line()
    screen.line((f"{outline.verdict}: ", _VERDICT_STYLES[outline.verdict.exit_code]), f"{outline.counts_text}.")
