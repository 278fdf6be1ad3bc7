"""How an objective on live traffic stands, and the results and alerts that follow. This module does no I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct

from toolvet.core.notify import Notification
from toolvet.core.results import Check, Evidence, Reason, Result, Severity, State
from toolvet.core.text import count, format_percent, format_period, one_line


class BrokenTask(Struct, frozen=True, kw_only=True):
    """A task that broke an invariant, and where a trace shows it."""

    task: str
    invariant: str
    message: str
    time: float
    trace: str
    event: int


class ObjectiveStatus(Struct, kw_only=True):
    """The tasks of one objective's window, as they were counted at one time."""

    id: str
    state: State = State.NOT_TESTED
    """It follows from the other members."""
    time: float
    target: float
    window_s: float
    min_tasks: int
    kept: int
    broken: int
    running: int = 0
    """Tasks that broke nothing so far, and that an invariant can judge only once they have ended."""
    examples: tuple[BrokenTask, ...] = ()
    """The latest of the broken tasks."""
    untested: dict[str, str] = {}
    """For each invariant that no task could have broken, the reason."""
    has_tested: bool = True
    """Whether some task could have broken some invariant."""
    problems: tuple[str, ...] = ()
    """Why some traffic could not be judged."""

    def __post_init__(self) -> None:
        self.state = self._find_state()

    def _find_state(self) -> State:
        has_enough = self.kept + self.broken >= self.min_tasks
        if has_enough and self.kept / (self.kept + self.broken) < self.target:
            return State.FINDING
        if self.problems:
            return State.SENSOR_FAILED
        return State.NO_FINDING_OBSERVED if has_enough and self.has_tested else State.NOT_TESTED

    @property
    def summary(self) -> str:
        tasks, window = self.kept + self.broken, f"in the last {format_period(self.window_s)}"
        if not tasks:
            running = f" {count(self.running, 'task')} still running." if self.running else ""
            return f"No task could be judged {window}.{running}"
        text = (
            f"{self.kept:,} of {count(tasks, 'task')} {window} kept the invariants "
            f"({format_percent(self.kept / tasks, decimals=2)}), and the target is {100 * self.target:g}%."
        )
        if tasks < self.min_tasks:
            return f"{text} A verdict needs {count(self.min_tasks, 'task')}."
        return text if self.has_tested else f"{text} But none of them could have broken one."


def objective_results(status: ObjectiveStatus) -> Iterator[Result]:
    check = Check("watch.objective", None, status.id)
    if status.state is State.FINDING:
        evidence = [
            Evidence(
                "task", f"task {each.task} broke {each.invariant}: {each.message}", detail=each.trace, event=each.event
            )
            for each in status.examples
        ]
        yield check.finding(Severity.ERROR, status.summary, evidence)
    elif status.state is State.NO_FINDING_OBSERVED:
        yield check.no_finding(status.summary)
    elif status.state is State.NOT_TESTED:
        yield check.not_tested(Reason.EVIDENCE_MISSING, status.summary)
    yield from map(check.sensor_failed, status.problems)
    for invariant, reason in status.untested.items():
        yield check.not_tested(Reason.EVIDENCE_MISSING, f"No task tested {invariant}: {reason}")


def decide_objective_alert(
    previous: ObjectiveStatus | None, status: ObjectiveStatus, *, is_alerted: bool = False
) -> list[Notification]:
    """Alert when an objective is newly missed or can no longer be judged, and when it is met again after either.

    `is_alerted` says that no recovery has followed the last alert. A time with too few tasks may lie between the two.
    """
    before = previous.state if previous else State.NOT_TESTED
    is_newly_met = (before, status.state) == (State.NOT_TESTED, State.NO_FINDING_OBSERVED)
    if status.state in (before, State.NOT_TESTED) or (is_newly_met and not is_alerted):
        return []
    kind, heading, details = {
        State.FINDING: (
            "objective_missed",
            "is missed",
            [f"task {each.task} broke {each.invariant}: {each.message}" for each in status.examples[:5]],
        ),
        State.SENSOR_FAILED: ("objective_unchecked", "could not be fully judged", list(status.problems)),
        State.NO_FINDING_OBSERVED: ("objective_met", "is met again", []),
    }[status.state]
    lines = [f'toolvet: the objective "{status.id}" {heading}. {status.summary}']
    lines += (f"• {one_line(detail, 400)}" for detail in details)
    timestamp = datetime.fromtimestamp(status.time, UTC).isoformat(timespec="seconds")
    counts = {"kept": status.kept, "broken": status.broken, "target": status.target}
    return [
        Notification(kind=kind, text="\n".join(lines), details={"objective": status.id, "time": timestamp, **counts})
    ]
