"""The output of `toolvet watch`: a line for each change, and a table of the health history."""

from collections.abc import Iterable
from datetime import UTC, datetime
from math import floor
from typing import TYPE_CHECKING

from toolvet.contract.watch.history import Summary, WatchReport
from toolvet.core.text import format_duration, one_line
from toolvet.report.screen import STYLES, Screen, StyledText

if TYPE_CHECKING:
    from toolvet.contract.watch.watcher import CompletedCheck

_HEALTH_LABELS: dict[str, StyledText] = {
    "up": ("✓ up", STYLES["clear"]),
    "down": ("✖ down", STYLES["error"]),
    "credentials": ("? credentials refused", STYLES["warning"]),
    "unknown": ("? not checked", STYLES["warning"]),
}


class WatchLog:
    """Prints alerts and changes of health. A server that stays up prints nothing, which keeps long logs small."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._last_health: dict[str, str] = {}

    def __call__(self, check_round: "CompletedCheck") -> None:
        sample = check_round.sample
        timestamp = (f"{_format_time(sample.time)}  ", "dim")
        if self._last_health.get(sample.server) != sample.health:
            detail = one_line(sample.cause, 300) or format_duration(sample.seconds)
            self._screen.line(timestamp, (f"{sample.server}  ", "bold"), _HEALTH_LABELS[sample.health], f"  {detail}")
        self._last_health[sample.server] = sample.health
        for alert in check_round.alerts:
            self._screen.line(timestamp, ("alert  ", STYLES["warning"]), alert.plain_text.removeprefix("toolvet: "))


def print_history_section(screen: Screen, report: WatchReport) -> None:
    screen.heading("History")
    print_history_table(screen, report.history)


def print_history_table(screen: Screen, summaries: Iterable[Summary]) -> None:
    screen.table(
        ["Server", "Now", "Checked", "Checks", "Available", "p50", "p95", "p99"], map(summary_cells, summaries)
    )


def summary_cells(summary: Summary) -> list[StyledText]:
    last = summary.last
    now = [_HEALTH_LABELS[last.health], _format_time(last.time)] if last else ["never checked", "-"]
    # Rounded down, so that one outage never reads as 100%.
    available = "-" if summary.availability is None else f"{floor(summary.availability * 10_000) / 100:g}%"
    times = ("-" if each is None else format_duration(each) for each in (summary.p50_s, summary.p95_s, summary.p99_s))
    return [summary.server, *now, f"{summary.checks:,}", available, *times]


def _format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
