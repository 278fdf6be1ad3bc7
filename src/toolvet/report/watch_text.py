"""The output of `toolvet watch`: a line for each change, and a table of the health history."""

from collections.abc import Iterable
from datetime import UTC, datetime
from math import floor
from typing import TYPE_CHECKING

from msgspec import convert

from toolvet.monitor.history import Summary
from toolvet.report.screen import STYLES, Part, Screen
from toolvet.results import Report
from toolvet.text import one_line

if TYPE_CHECKING:
    from toolvet.monitor.watcher import Round

_HEALTH: dict[str, Part] = {
    "up": ("✓ up", STYLES["clear"]),
    "down": ("✖ down", STYLES["error"]),
    "credentials": ("? credentials refused", STYLES["warning"]),
    "unknown": ("? not checked", STYLES["warning"]),
}


class Log:
    """Prints alerts and changes of health. A server that stays up prints nothing, which keeps long logs small."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._last: dict[str, str] = {}

    def __call__(self, done: "Round") -> None:
        sample = done.sample
        lead = (f"{_moment(sample.time)}  ", "dim")
        if self._last.get(sample.server) != sample.health:
            detail = one_line(sample.cause, 300) or duration(sample.seconds)
            self._screen.line(lead, (f"{sample.server}  ", "bold"), _HEALTH[sample.health], f"  {detail}")
        self._last[sample.server] = sample.health
        for alert in done.alerts:
            self._screen.line(lead, ("alert  ", STYLES["warning"]), alert.plain_text.removeprefix("toolvet: "))


def section(screen: Screen, report: Report) -> None:
    screen.heading("History")
    table(screen, convert(report.sections["history"], list[Summary]))


def table(screen: Screen, summaries: Iterable[Summary]) -> None:
    screen.table(["Server", "Now", "Checked", "Checks", "Available", "p50", "p95", "p99"], map(cells, summaries))


def cells(summary: Summary) -> list[Part]:
    last = summary.last
    now = [_HEALTH[last.health], _moment(last.time)] if last else ["never checked", "-"]
    # Rounded down, so that one outage never reads as 100%.
    available = "-" if summary.availability is None else f"{floor(summary.availability * 10_000) / 100:g}%"
    times = map(duration, (summary.p50_s, summary.p95_s, summary.p99_s))
    return [summary.server, *now, f"{summary.checks:,}", available, *times]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1_000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _moment(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
