"""Print lines, headings, tables and evidence on a terminal or in a log.

Control characters and CI commands are escaped here, so callers pass a server's text unchanged. A terminal gets colour
and wrapped lines. A log gets neither, so that it can be searched.
"""

from collections.abc import Iterable, Sequence
from typing import IO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from toolvet.core.results import Evidence
from toolvet.core.text import count, one_line, visible
from toolvet.report.evidence import evidence_lines
from toolvet.report.outline import Mark

StyledText = str | tuple[str, str]
"""Plain text, or text with its style, such as `("failed", "bold red")`."""

STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "cyan",
    "accepted": "blue",
    "sensor-failed": "bold magenta",
    "untested": "yellow",
    "clear": "green",
}
MAX_LINES = 24
_LINE_STYLES = {"summary": "", "old": "red", "new": "green", "detail": "dim"}
_MAX_WIDTH = 120


def badge(mark: Mark) -> StyledText:
    return f"{mark.symbol} {mark.label}", STYLES[mark.key]


class Screen:
    """Writes escaped, styled text to `file`, which is stdout by default."""

    def __init__(self, file: IO[str] | None = None) -> None:
        self._console = Console(file=file, markup=False, emoji=False, highlight=False)
        self._wraps = self._console.is_terminal
        self._console.width = min(self._console.width, _MAX_WIDTH) if self._wraps else 100_000
        self._after_blank_line = True

    def blank_line(self) -> None:
        """Print an empty line, unless the previous line was empty or nothing has been printed yet."""
        if not self._after_blank_line:
            self._console.print()
        self._after_blank_line = True

    def heading(self, title: str) -> None:
        self.blank_line()
        self.line((title, "bold underline"))

    def line(self, *parts: StyledText, indent: int = 0, wrap: bool = True) -> None:
        """Print text with every line indented. Turn `wrap` off for text that the user will copy."""
        text = Text.assemble(*(visible(p) if isinstance(p, str) else (visible(p[0]), p[1]) for p in parts))
        width = max(self._console.width - indent, 20)
        for row in text.wrap(self._console, width) if wrap and self._wraps else text.split(allow_blank=True):
            self._print(Text(" " * indent) + row)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[StyledText]], indent: int = 2) -> None:
        table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
        for header in headers:
            table.add_column(Text(one_line(header)), overflow="fold")
        for row in rows:
            table.add_row(
                *(Text(one_line(c, 500)) if isinstance(c, str) else Text(one_line(c[0], 500), c[1]) for c in row)
            )
        for segments in self._console.render_lines(Padding.indent(table, indent), pad=False):
            self._print(Text.assemble(*((segment.text, segment.style or "") for segment in segments)))

    def evidence(self, evidence: Evidence, indent: int = 4) -> None:
        summary, *rest = evidence_lines(evidence)
        if summary.text:
            self.line(("· ", "dim"), summary.text, indent=indent)
        for line in rest[:MAX_LINES]:
            self.line(("│ ", "dim"), (line.text, _LINE_STYLES[line.role]), indent=indent + 2)
        if len(rest) > MAX_LINES:
            self.note_omitted(count(len(rest) - MAX_LINES, "more line"), indent + 2)

    def note_omitted(self, what: str, indent: int) -> None:
        """Print a note that `what` was left out, and where to find it."""
        self.line((f"… and {what}; use --json or --html to see all", "dim"), indent=indent)

    def _print(self, text: Text) -> None:
        text.rstrip()
        if (escaped := visible(text.plain)) != text.plain:  # Joined or wrapped parts can make a CI command.
            text = Text(escaped)
        self._console.print(text, soft_wrap=True)
        self._after_blank_line = False
