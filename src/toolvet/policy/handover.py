"""Report what a person needs in order to take over a task: which writes happened, which did not, and which may have."""

from msgspec import Struct

from toolvet.policy import budgets, safe_mode
from toolvet.policy.state import State
from toolvet.policy.state.journal import Write
from toolvet.text import count


class HandOver(Struct, frozen=True, kw_only=True):
    """A task's state, what it has spent, and its writes grouped by outcome."""

    task: str
    identity: str
    request: str | None
    state: str
    """`active`, `safe_mode`, `suspended` or `closed`."""
    reason: str | None
    spent: dict[str, float]
    confirmed: list[Write]
    """Writes that the server reported as done."""
    prepared: list[Write]
    """Writes that were begun but not finished: the server asked for more input, or the tool only makes a draft."""
    not_sent: list[Write]
    """Writes that were refused or never approved, or whose server could not be reached."""
    unknown: list[Write]
    """Writes that were sent and got no reply. They may have happened."""
    failed: list[Write]
    """Writes that the server answered with an error, which does not prove that nothing happened."""

    @property
    def summary(self) -> str:
        return (
            f"{count(len(self.confirmed), 'write')} confirmed, {len(self.prepared)} only prepared, "
            f"{len(self.not_sent)} not sent, {len(self.unknown)} unknown, {len(self.failed)} failed"
        )


def hand_over(state: State, task_id: str) -> HandOver:
    safe_mode.adopt_orphans(state, state.tasks.get(task_id).id)
    task, writes = state.tasks.get(task_id), state.journal.of_task(task_id)
    suspension = state.suspensions.covering(None, task.id)
    calls, tokens, first, last = state.tasks.meter(task)
    totals = state.tasks.totals(task.id)
    kept = {item: float(total) for item, total in totals.items() if item.startswith(budgets.SUM)}
    spent = {"calls": calls, "writes": int(totals.get(budgets.WRITES, 0)), "result_tokens": tokens}
    conditions = {"closed": task.closed, "suspended": suspension, "safe_mode": task.safe_mode, "active": True}
    return HandOver(
        task=task.id,
        identity=task.identity,
        request=task.request,
        state=next(name for name, holds in conditions.items() if holds),
        reason=task.safe_mode_reason or (str(suspension) if suspension else None),
        spent=spent | {"seconds": round(last - first, 1) if first else 0} | kept,
        confirmed=_among(writes, "confirmed"),
        prepared=_among(writes, "prepared"),
        not_sent=_among(writes, "not_sent"),
        unknown=_among(writes, "unknown", "reviewed", "sending"),
        failed=_among(writes, "failed"),
    )


def _among(writes: list[Write], *states: str) -> list[Write]:
    return [write for write in writes if write.state in states]
