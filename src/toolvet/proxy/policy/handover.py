"""Report what a person needs in order to take over a task: which writes happened, which did not, and which may have."""

from msgspec import Struct

from toolvet.core.text import count
from toolvet.proxy.policy import budgets, safe_mode
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.journal import JournalEntry


class HandOver(Struct, frozen=True, kw_only=True):
    """A task's state, what it has spent, and its writes grouped by outcome."""

    task: str
    identity: str
    request: str | None
    state: str
    """`active`, `safe_mode`, `suspended` or `closed`."""
    reason: str | None
    spent: dict[str, float]
    confirmed: list[JournalEntry]
    """Writes that the server reported as done."""
    prepared: list[JournalEntry]
    """Writes that were begun but not finished: the server asked for more input, or the tool only makes a draft."""
    not_sent: list[JournalEntry]
    """Writes that were refused or never approved, or whose server could not be reached."""
    unknown: list[JournalEntry]
    """Writes that were sent and got no reply. They may have happened."""
    failed: list[JournalEntry]
    """Writes that the server answered with an error, which does not prove that nothing happened."""

    @property
    def summary(self) -> str:
        return (
            f"{count(len(self.confirmed), 'write')} confirmed, {len(self.prepared)} only prepared, "
            f"{len(self.not_sent)} not sent, {len(self.unknown)} unknown, {len(self.failed)} failed"
        )


def build_hand_over(state: PolicyState, task_id: str) -> HandOver:
    safe_mode.record_orphaned_writes(state, state.tasks.get(task_id).id)
    task, writes = state.tasks.get(task_id), state.journal.task_writes(task_id)
    suspension = state.suspensions.find(None, task.id)
    calls, tokens, first_call_at, last_call_at = state.tasks.meter(task)
    totals = state.tasks.totals(task.id)
    sums = {item: float(total) for item, total in totals.items() if item.startswith(budgets.SUM_PREFIX)}
    spent = {"calls": calls, "writes": int(totals.get(budgets.WRITES, 0)), "result_tokens": tokens}
    conditions = {"closed": task.closed, "suspended": suspension, "safe_mode": task.safe_mode, "active": True}
    return HandOver(
        task=task.id,
        identity=task.identity,
        request=task.request,
        state=next(name for name, holds in conditions.items() if holds),
        reason=task.safe_mode_reason or (str(suspension) if suspension else None),
        spent=spent | {"seconds": round(last_call_at - first_call_at, 1) if first_call_at else 0} | sums,
        confirmed=_filter_by_state(writes, "confirmed"),
        prepared=_filter_by_state(writes, "prepared"),
        not_sent=_filter_by_state(writes, "not_sent"),
        unknown=_filter_by_state(writes, "unknown", "reviewed", "sending"),
        failed=_filter_by_state(writes, "failed"),
    )


def _filter_by_state(writes: list[JournalEntry], *states: str) -> list[JournalEntry]:
    return [write for write in writes if write.state in states]
