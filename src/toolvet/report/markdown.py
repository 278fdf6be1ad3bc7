"""The Markdown report, for a pull request or a job summary.

Sites such as GitHub turn `@name`, `#12` and URLs into mentions and links even after a backslash. So every word that
could be interpreted goes into a code span.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from toolvet.report.evidence import Line, lines
from toolvet.report.outline import CLEAR, REASONS, Entry, Outline, batches, by_family, some
from toolvet.report.sections import COUNTS, declared, observed
from toolvet.results import Report, Severity
from toolvet.text import clip, count, one_line, visible

LONGEST = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MOST_LINES = 40
_MOST_NAMES = 30
_PLAIN_WORD = re.compile(r"""(?!\W*(?:www\.|gh-\d))["'(]*[^\W_]+(?:[-'/.,][^\W_]+)*[)"'.,;:?!%]*|""", re.IGNORECASE)


def render(report: Report, fail_on: Severity) -> str:
    blocks = list(_blocks(report, Outline(report, fail_on)))
    room = LONGEST
    for index, block in enumerate(blocks):
        if (room := room - len(block) - 2) < 0:
            blocks[index:] = [f"_{count(len(blocks) - index, 'part')} left out. Use `--html` or `--json` to see all._"]
            break
    return "\n\n".join(blocks) + "\n"


def _blocks(report: Report, outline: Outline) -> Iterator[str]:
    yield f"## toolvet {_prose(report.command)}: {outline.verdict}"
    yield f"{outline.tally.capitalize()}."
    yield from (f"**Incomplete:** {_prose(gap)}" for gap in outline.incomplete)
    for title, entries in ("Findings", outline.findings + outline.blind), ("Not tested", outline.untested):
        if entries:
            yield f"### {title}"
            for in_full, in_brief in batches(entries):
                yield from map(_entry, in_full)
                if in_brief:
                    yield _briefly(in_brief)
    yield from _tables(report)
    if outline.clear:
        yield "### No finding observed"
        yield "\n".join(
            f"- {CLEAR.symbol} {_code(server or 'toolvet')}: {_prose(by_family(results))}"
            for server, results in outline.clear.items()
        )


def _entry(entry: Entry) -> str:
    result = entry.result
    label = entry.mark.label + (f" ({REASONS[result.reason]})" if result.reason else "")
    about = " ".join(map(_code, filter(None, [entry.subject, *entry.checks])))
    parts = [f"**{entry.mark.symbol} {label}** {about}: {_prose(result.message)}"]
    if len(entry.tools) > 1:
        parts.append(f"Tools: {_prose(some(entry.tools, _MOST_NAMES))}")
    if seen := [line for evidence in entry.evidence for line in lines(evidence) if line.text]:
        parts.append(_fenced(_excerpt(seen), "diff"))
    if result.accepted is not None:
        parts.append(f"Accepted: {_prose(result.accepted)}")
    if result.reproduce:
        parts.append(_fenced(clip(result.reproduce, 10_000), "sh"))
    return "\n\n".join(parts)


def _briefly(entries: list[Entry]) -> str:
    mark, shown = entries[0].mark, entries[:_MOST_NAMES]
    head = f"**{mark.symbol} {mark.label}** {_code(entries[0].checks[0])}, {len(entries):,} more:\n"
    items = [f"- {_code(entry.subject or 'toolvet')}: {_prose(clip(entry.result.message))}" for entry in shown]
    return "\n".join([head, *items, *["- …"] * (len(shown) < len(entries))])


def _tables(report: Report) -> Iterator[str]:
    if observations := report.sections.get("observed"):
        yield "### Declared and observed"
        rows = ([f"{seen['server']}/{seen['tool']}", declared(seen), observed(seen)] for seen in observations)
        yield _table(["Tool", "Declared", "Observed"], rows)
    if scenarios := report.sections.get("scenarios"):
        yield "### Scenarios"
        rows = (
            [scenario["name"], str(scenario["trials"]), *(str(scenario["counts"][name]) for name in COUNTS)]
            for scenario in scenarios
        )
        yield _table(["Scenario", "Trials", *COUNTS.values()], rows)


def _table(headers: list[str], rows: Iterable[Sequence[str]]) -> str:
    # A bar ends a cell even inside a code span.
    cells = [headers, ["---"] * len(headers), *([_prose(cell.replace("|", "\\x7c")) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _prose(text: str) -> str:
    """Escape text for use within a line. Never put the result at the start of a line, where "1." would begin a list."""
    words = one_line(" ".join(text.split("\n")), 2_000).split(" ")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words)


def _code(text: str) -> str:
    text = one_line(text, 2_000)
    fence = _longer_than_any_in(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _excerpt(seen: list[Line]) -> str:
    rows = [clip(line.text if line.role in ("old", "new") else f"  {line.text}", 1_000) for line in seen]
    if len(rows) > _MOST_LINES:
        rows[_MOST_LINES:] = [f"  … and {count(len(rows) - _MOST_LINES, 'more line')}"]
    return "\n".join(rows)


def _fenced(text: str, language: str) -> str:
    fence = _longer_than_any_in(text, 3)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def _longer_than_any_in(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
