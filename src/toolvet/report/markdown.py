"""The Markdown report, for a pull request or a job summary.

Sites such as GitHub turn `@name`, `#12` and URLs into mentions and links even after a backslash. So every word that
could be interpreted goes into a code span.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from toolvet.audit.dossier import AuditReport
from toolvet.core.results import Report, Severity
from toolvet.core.text import clip, count, one_line, visible
from toolvet.report.advice import advice_for
from toolvet.report.evidence import EvidenceLine, evidence_lines
from toolvet.report.grid_text import GridTable, lay_out
from toolvet.report.outline import (
    NO_FINDING,
    REASON_LABELS,
    Outline,
    ResultGroup,
    count_by_family,
    join_names,
    split_full_and_brief,
)
from toolvet.report.scenario_verdicts import scenario_marks
from toolvet.report.sections import COUNT_LABELS, describe_effects, describe_hints, describe_run
from toolvet.report.service_text import describe_operations, summarize_changes
from toolvet.scenario.comparison import ComparisonReport
from toolvet.scenario.model import RunReport

MAX_REPORT_CHARS = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MAX_LINES = 40
_MAX_NAMES = 30
_PLAIN_WORD = re.compile(r"""(?!\W*(?:www\.|gh-\d))["'(]*[^\W_]+(?:[-'/.,][^\W_]+)*[)"'.,;:?!%]*|""", re.IGNORECASE)
_MAX_CASES = 40


def render(report: Report, fail_on: Severity) -> str:
    blocks = list(_render_blocks(report, fail_on))
    chars_left = MAX_REPORT_CHARS
    for index, block in enumerate(blocks):
        if (chars_left := chars_left - len(block) - 2) < 0:
            blocks[index:] = [f"_{count(len(blocks) - index, 'part')} left out. Use `--html` or `--json` to see all._"]
            break
    return "\n\n".join(blocks) + "\n"


def _render_blocks(report: Report, fail_on: Severity) -> Iterator[str]:
    outline = Outline(report, fail_on)
    yield f"## toolvet {_escape(report.command)}: {outline.verdict}"
    yield f"{outline.counts_text.capitalize()}."
    yield from (f"**Incomplete:** {_escape(gap)}" for gap in outline.incomplete)
    if isinstance(report, ComparisonReport):
        labelled = zip(("Old", "New"), report.comparison.runs, strict=True)
        yield "\n".join(f"- **{label} run:** {_escape(describe_run(each.run))}" for label, each in labelled)
    if isinstance(report, AuditReport):
        yield from _render_changes(report)
    for title, groups in ("Findings", outline.findings + outline.sensor_failures), ("Not tested", outline.untested):
        if groups:
            yield f"### {title}"
            for in_full, in_brief in split_full_and_brief(groups):
                yield from map(_render_group, in_full)
                if in_brief:
                    yield _render_brief_list(in_brief)
                if advice := advice_for(in_full[0].result):
                    yield f"**Next:** {advice}"
    yield from _render_tables(report, fail_on)
    if outline.no_finding:
        yield "### No finding observed"
        yield "\n".join(
            f"- {NO_FINDING.symbol} {_code_span(server or 'toolvet')}: {_escape(count_by_family(results))}"
            for server, results in outline.no_finding.items()
        )


def _render_group(group: ResultGroup) -> str:
    result = group.result
    label = group.mark.label + (f" ({REASON_LABELS[result.reason]})" if result.reason else "")
    subject = " ".join(map(_code_span, filter(None, [group.subject, *group.checks])))
    parts = [f"**{group.mark.symbol} {label}** {subject}: {_escape(result.message)}"]
    if len(group.tools) > 1:
        parts.append(f"Tools: {_escape(join_names(group.tools, _MAX_NAMES))}")
    if seen := [line for evidence in group.evidence for line in evidence_lines(evidence) if line.text]:
        parts.append(_code_block(_format_excerpt(seen), "diff"))
    if result.accepted is not None:
        parts.append(f"Accepted: {_escape(result.accepted)}")
    if result.reproduce:
        parts.append(_code_block(clip(result.reproduce, 10_000), "sh"))
    return "\n\n".join(parts)


def _render_brief_list(groups: list[ResultGroup]) -> str:
    mark, shown = groups[0].mark, groups[:_MAX_NAMES]
    head = f"**{mark.symbol} {mark.label}** {_code_span(groups[0].checks[0])}, {len(groups):,} more:\n"
    items = [f"- {_code_span(group.subject or 'toolvet')}: {_escape(clip(group.result.message))}" for group in shown]
    return "\n".join([head, *items, *["- …"] * (len(shown) < len(groups))])


def _render_changes(report: AuditReport) -> Iterator[str]:
    for audit in report.audits:
        if lines := [f"- **{label}:** {_escape(text)}" for label, text in summarize_changes(audit, report.observed)]:
            yield f"### What the tools of {_code_span(audit.server)} can change"
            yield "\n".join(lines)


def _render_tables(report: Report, fail_on: Severity) -> Iterator[str]:
    if isinstance(report, AuditReport) and report.observed:
        yield "### Declared and observed"
        rows = (
            [
                f"{seen.server}/{seen.tool}",
                describe_hints(seen.declared),
                ": ".join(filter(None, [describe_effects(seen), describe_operations(seen)])),
            ]
            for seen in report.observed
        )
        yield _render_table(["Tool", "Declared", "Observed"], rows)
    if isinstance(report, RunReport) and report.scenarios:
        yield "### Scenarios"
        marks = scenario_marks(report, fail_on)
        rows = (
            [each.name, marks[each.name].label, str(each.trials), *(str(getattr(each.counts, n)) for n in COUNT_LABELS)]
            for each in report.scenarios
        )
        yield _render_table(["Scenario", "Verdict", "Trials", *COUNT_LABELS.values()], rows)
        for grid in report.grids:
            yield from _render_grid(grid.scenario, lay_out(grid, marks, _MAX_CASES))


def _render_grid(scenario: str, table: GridTable) -> Iterator[str]:
    yield f"### Trials that succeeded in {_escape(scenario)}"
    rows = (
        [
            row.title,
            *(cell.text if cell.mark.key == "clear" else f"{cell.mark.symbol} {cell.text}" for cell in row.cells),
        ]
        for row in table.rows
    )
    yield _render_table([_escape(header) for header in table.headers], rows)
    if table.omitted:
        yield f"And {count(table.omitted, 'more case')}."


def _render_table(headers: list[str], rows: Iterable[Sequence[str]]) -> str:
    # A bar ends a cell even inside a code span.
    cells = [headers, ["---"] * len(headers), *([_escape(cell.replace("|", "\\x7c")) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _escape(text: str) -> str:
    """Escape text for use within a line. Never put the result at the start of a line, where "1." would begin a list."""
    words = one_line(" ".join(text.split("\n")), 2_000).split(" ")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code_span(word) for word in words)


def _code_span(text: str) -> str:
    text = one_line(text, 2_000)
    fence = _backtick_fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _format_excerpt(seen: list[EvidenceLine]) -> str:
    rows = [clip(line.text if line.role in ("old", "new") else f"  {line.text}", 1_000) for line in seen]
    if len(rows) > _MAX_LINES:
        rows[_MAX_LINES:] = [f"  … and {count(len(rows) - _MAX_LINES, 'more line')}"]
    return "\n".join(rows)


def _code_block(text: str, language: str) -> str:
    fence = _backtick_fence(text, 3)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def _backtick_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
