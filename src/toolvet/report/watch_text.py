"""The output of `toolvet watch`: a line for each change, and a table of the health history."""

from collections.abc import Iterable
from datetime import UTC, datetime
from math import floor
from typing import TYPE_CHECKING

from toolvet.contract.watch.history import Summary, WatchReport
from toolvet.contract.watch.objectives import ObjectiveStatus
from toolvet.core.notify import Notification
from toolvet.core.results import State
from toolvet.core.text import format_duration, one_line
from toolvet.report.outline import mark_for_state
from toolvet.report.screen import STYLES, Screen, StyledText

if TYPE_CHECKING:
    from toolvet.contract.watch.watcher import CompletedCheck

_HEALTH_LABELS: dict[str, StyledText] = {
    "up": ("✓ up", STYLES["clear"]),
    "down": ("✖ down", STYLES["error"]),
    "credentials": ("? credentials refused", STYLES["warning"]),
    "unknown": ("? not checked", STYLES["warning"]),
}
OBJECTIVE_LABELS = {
    State.FINDING: "missed",
    State.NO_FINDING_OBSERVED: "met",
    State.NOT_TESTED: "not tested",
    State.SENSOR_FAILED: "no verdict",
}


class WatchLog:
    """Prints alerts and changes of health. A server that stays up prints nothing, which keeps long logs small."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._last_health: dict[str, str] = {}
        self._last_state: dict[str, State] = {}

    def __call__(self, check_round: "CompletedCheck") -> None:
        sample = check_round.sample
        timestamp = (f"{_format_time(sample.time)}  ", "dim")
        if self._last_health.get(sample.server) != sample.health:
            detail = one_line(sample.cause, 300) or format_duration(sample.seconds)
            self._screen.line(timestamp, (f"{sample.server}  ", "bold"), _HEALTH_LABELS[sample.health], f"  {detail}")
        self._last_health[sample.server] = sample.health
        self._print_alerts(timestamp, check_round.alerts)

    def print_objective(self, status: ObjectiveStatus, alerts: list[Notification]) -> None:
        timestamp = (f"{_format_time(status.time)}  ", "dim")
        if self._last_state.get(status.id) is not status.state and not alerts:
            self._screen.line(timestamp, (f"{status.id}  ", "bold"), _objective_label(status), f"  {status.summary}")
        self._last_state[status.id] = status.state
        self._print_alerts(timestamp, alerts)

    def _print_alerts(self, timestamp: StyledText, alerts: list[Notification]) -> None:
        for alert in alerts:
            self._screen.line(timestamp, ("alert  ", STYLES["warning"]), alert.plain_text.removeprefix("toolvet: "))


def print_history_section(screen: Screen, report: WatchReport) -> None:
    screen.heading("History")
    print_history_table(screen, report.history)


def print_history_table(screen: Screen, summaries: Iterable[Summary]) -> None:
    screen.table(
        ["Server", "Now", "Checked", "Checks", "Available", "p50", "p95", "p99"], map(summary_cells, summaries)
    )


def print_objectives(screen: Screen, statuses: list[ObjectiveStatus]) -> None:
    if statuses:
        screen.blank_line()
        rows = ([each.id, _objective_label(each), _format_time(each.time), each.summary] for each in statuses)
        screen.table(["Objective", "Verdict", "Measured", ""], rows)


def _objective_label(status: ObjectiveStatus) -> StyledText:
    mark = mark_for_state(status.state)
    return f"{mark.symbol} {OBJECTIVE_LABELS[status.state]}", STYLES[mark.key]


def summary_cells(summary: Summary) -> list[StyledText]:
    last = summary.last
    now: list[StyledText] = [_HEALTH_LABELS[last.health], _format_time(last.time)] if last else ["never checked", "-"]
    if last and summary.stale:
        now[0] = (f"? stale, was {last.health}", STYLES["warning"])
    # Rounded down, so that one outage never reads as 100%.
    available = "-" if summary.availability is None else f"{floor(summary.availability * 10_000) / 100:g}%"
    times = ("-" if each is None else format_duration(each) for each in (summary.p50_s, summary.p95_s, summary.p99_s))
    return [summary.server, *now, f"{summary.checks:,}", available, *times]


def _format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
