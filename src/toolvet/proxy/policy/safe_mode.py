"""Safe mode stops a task's writes until a person has looked, after a spent budget or a write of unknown outcome.

The functions that can put a task into safe mode return whether they did.
"""

import shlex

from toolvet.core.text import one_line
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.journal import Compensation, JournalEntry
from toolvet.proxy.policy.state.tasks import SafeModeCause


def enter(state: PolicyState, task_id: str, cause: SafeModeCause, reason: str) -> bool:
    """Put a task into safe mode. A spent budget outranks an unknown write, because no repeat can clear it."""
    task = state.tasks.get(task_id)
    if task.safe_mode == "budget" or (task.safe_mode, task.safe_mode_reason) == (cause, reason):
        return False
    state.tasks.enter_safe_mode(task_id, cause, f"a call was refused, as {reason}" if cause == "budget" else reason)
    return True


def record_unknown_write(
    state: PolicyState, task_id: str, write_id: int, detail: str, undo: Compensation | None = None
) -> bool:
    """Record that a write's outcome is unknown, and put its task into safe mode."""
    with state.storage.invalidating_transaction():
        state.journal.set_state(write_id, "unknown", detail, undo)
        return enter(state, task_id, "unknown_write", _describe_unknown(state.journal.get(write_id)))


def record_orphaned_writes(state: PolicyState, task_id: str) -> bool:
    """Record as unknown each write of a task whose proxy ended before the reply came."""
    entered, detail = False, "its proxy ended before the reply came, or could not record it"
    with state.storage.lock:
        for write in state.journal.orphaned_writes(task_id):
            entered |= record_unknown_write(state, task_id, write.id, detail)
    return entered


def check(state: PolicyState, assessed: AssessedCall, policy: CompiledPolicy) -> PolicyDecision | None:
    """Return a denial if safe mode stops this write."""
    task = state.tasks.get(assessed.task.id)
    if task.safe_mode is None or _is_idempotent_repeat(state, assessed):
        return None
    reason = f"the task is in safe mode, because {task.safe_mode_reason}"
    if task.safe_mode == "unknown_write" and policy.settings.unknown_write_stops == "server":
        if (write := state.journal.latest_unknown(task.id, assessed.call.server)) is None:
            return None
        reason = f"the task is in safe mode for this server, because {_describe_unknown(write)}"
    return deny(DecisionGround.SAFE_MODE, f"{reason}. {how_to_resume(task.id, task.safe_mode, policy)}")


def how_to_resume(task_id: str, cause: SafeModeCause, policy: CompiledPolicy) -> str:
    """Name the commands with which a person ends safe mode. They work from any folder."""
    task = shlex.quote(task_id)
    config = f" -c {shlex.quote(str(policy.config.path.absolute()))}" if policy.config.path else ""
    options = " --fresh-budget" if cause == "budget" else ""
    return (
        f"A person must resume it first, with `toolvet resume --task {task}{options}{config}`, "
        f"after looking at `toolvet tasks show {task}{config}`"
    )


def confirm_repeat(state: PolicyState, assessed: AssessedCall) -> None:
    """Mark an unknown write as confirmed if this call repeated it and the tool is idempotent.

    The task leaves safe mode once it has no unknown write left.
    """
    if _is_idempotent_repeat(state, assessed):
        with state.storage.invalidating_transaction():
            state.journal.resolve_unknown(assessed.task.id, "confirmed", "a repeat was confirmed", assessed.call.digest)
            leave_if_all_known(state, assessed.task.id)


def leave_if_all_known(state: PolicyState, task_id: str) -> None:
    """End a safe mode that unknown writes caused, once the outcome of each has become known."""
    with state.storage.lock:
        if state.tasks.get(task_id).safe_mode == "unknown_write" and not state.journal.digests(task_id, "unknown"):
            state.tasks.leave_safe_mode(task_id)


def resume_task(state: PolicyState, task_id: str, *, fresh_budget: bool = False) -> None:
    """End a task's suspension and safe mode at a person's request, and mark its unknown writes as reviewed."""
    task = state.tasks.get(task_id)
    record_orphaned_writes(state, task.id)
    with state.storage.invalidating_transaction():
        state.suspensions.resume("task", task.id)
        state.journal.resolve_unknown(task.id, "reviewed", "a person let the task go on")
        state.tasks.leave_safe_mode(task.id)
        if fresh_budget:
            state.tasks.renew_budget(task)


def reset_task(state: PolicyState, task_id: str) -> None:
    """Resume a task with full budgets, forget what it has read, and end the grants for it."""
    with state.storage.lock:
        resume_task(state, task_id, fresh_budget=True)
        state.tasks.flow_record(task_id).clear()
        state.approvals.end_task_grants(task_id)


def _describe_unknown(write: JournalEntry) -> str:
    return f"the outcome of {one_line(f'{write.server}/{write.tool}')} is unknown ({one_line(write.detail)})"


def _is_idempotent_repeat(state: PolicyState, assessed: AssessedCall) -> bool:
    return (
        bool(assessed.facts.idempotent)
        and state.tasks.get(assessed.task.id).safe_mode == "unknown_write"
        and state.journal.has(assessed.task.id, "unknown", assessed.call.digest)
    )
