"""Safe mode stops a task's writes until a person has looked, after a spent budget or a write of unknown outcome.

The functions that can put a task into safe mode return whether they did.
"""

from toolvet.policy.call import Verdict, deny
from toolvet.policy.case import Case
from toolvet.policy.state import State
from toolvet.policy.state.journal import Compensation
from toolvet.policy.state.tasks import SafeModeCause
from toolvet.text import one_line
from toolvet.trace.policy_events import Ground


def enter(state: State, task_id: str, cause: SafeModeCause, reason: str) -> bool:
    """Put a task into safe mode. A spent budget outranks an unknown write, because no repeat can clear it."""
    if state.tasks.get(task_id).safe_mode in (cause, "budget"):
        return False
    state.tasks.enter_safe_mode(task_id, cause, f"a call was refused, as {reason}" if cause == "budget" else reason)
    return True


def lose(state: State, task_id: str, write_id: int, detail: str, undo: Compensation | None = None) -> bool:
    """Record that a write's outcome is unknown, and put its task into safe mode."""
    with state.storage.changing():
        state.journal.end(write_id, "unknown", detail, undo)
        write = state.journal.get(write_id)
        reason = f"the outcome of {one_line(f'{write.server}/{write.tool}')} is unknown ({one_line(detail)})"
        return enter(state, task_id, "unknown_write", reason)


def adopt_orphans(state: State, task_id: str) -> bool:
    """Record as unknown each write of a task whose proxy ended before the reply came."""
    with state.storage.lock:
        lost = state.journal.orphans(task_id)
        return sum(lose(state, task_id, write.id, "its proxy ended before the reply came") for write in lost) > 0


def objection(state: State, case: Case) -> Verdict | None:
    """Return a denial if safe mode stops this write."""
    task = state.tasks.get(case.task.id)
    if task.safe_mode is None or _repeats_harmlessly(state, case):
        return None
    reason = f"the task is in safe mode, because {task.safe_mode_reason}. A person must resume it first"
    return deny(Ground.SAFE_MODE, reason)


def confirm_repeat(state: State, case: Case) -> None:
    """Mark an unknown write as confirmed if this call repeated it and the tool is idempotent.

    The task leaves safe mode once it has no unknown write left.
    """
    if _repeats_harmlessly(state, case):
        with state.storage.changing():
            state.journal.resolve_unknown(case.task.id, "confirmed", "a repeat was confirmed", case.call.digest)
            if not state.journal.digests(case.task.id, "unknown"):
                state.tasks.leave_safe_mode(case.task.id)


def resume_task(state: State, task_id: str, *, fresh_budget: bool = False) -> None:
    """End a task's suspension and safe mode at a person's request, and mark its unknown writes as reviewed."""
    task = state.tasks.get(task_id)
    adopt_orphans(state, task.id)
    with state.storage.changing():
        state.suspensions.resume("task", task.id)
        state.journal.resolve_unknown(task.id, "reviewed", "a person let the task go on")
        state.tasks.leave_safe_mode(task.id)
        if fresh_budget:
            state.tasks.renew_budget(task)


def reset_task(state: State, task_id: str) -> None:
    """Resume a task with full budgets, and forget what it has read."""
    with state.storage.lock:
        resume_task(state, task_id, fresh_budget=True)
        state.tasks.forget(task_id)


def _repeats_harmlessly(state: State, case: Case) -> bool:
    return (
        bool(case.facts.idempotent)
        and state.tasks.get(case.task.id).safe_mode == "unknown_write"
        and state.journal.has(case.task.id, "unknown", case.call.digest)
    )
