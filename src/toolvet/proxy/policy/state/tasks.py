"""Store tasks, to which budgets, safe mode and flow rules belong. A task spans servers, processes and restarts."""

import os
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.proxy.policy.state.flow_record import FlowRecord
from toolvet.proxy.policy.state.storage import Storage, TaskMeter

SafeModeCause = Literal["budget", "unknown_write"]

_SELECT = "SELECT number, id, identity, request, opened, closed, safe_mode, safe_mode_reason FROM tasks"


class Task(Struct, frozen=True):
    """One piece of work that an agent does for a user. It is toolvet's own notion, and not an MCP task."""

    number: int
    id: str
    identity: str
    request: str | None
    """What the user asked for. None if the proxy was not given the request."""
    opened: float
    closed: bool
    safe_mode: SafeModeCause | None
    safe_mode_reason: str | None


class Tasks:
    """The stored tasks."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def open(self, identity: str, request: str | None = None, task_id: str | None = None) -> Task:
        """Create a task. If `task_id` exists, that task is returned unchanged, and may belong to another identity."""
        with self._storage.invalidating_transaction(durable=False):
            return (task_id and self._load("id", task_id)) or self._insert(task_id, identity, request, None)

    def find(self, task_id: str) -> Task | None:
        return self._storage.get_cached(("task", task_id), self._load, "id", task_id)

    def get(self, task_id: str) -> Task:
        if task := self.find(task_id):
            return task
        hint = did_you_mean(task_id, (task.id for task in self.all()))
        raise UsageError(f'there is no task "{one_line(task_id)}".{hint} See `toolvet tasks list`.')

    def all(self) -> list[Task]:
        return [_task_from_row(row) for row in self._storage.execute(f"{_SELECT} ORDER BY number")]

    def standing_task(self, identity: str, request: str | None, idle_s: float) -> Task:
        """Return the task for an identity's calls that name no task. After `idle_s` with no call it is replaced."""
        key = identity if request is None else f"{identity}\0{request}".encode(errors="replace").hex()
        task = self._storage.get_cached(("standing", key), self._load, "standing_for", key)
        if task and self._is_current(task, idle_s):
            return task
        with self._storage.invalidating_transaction(durable=False):
            if (task := self._load("standing_for", key)) and self._is_current(task, idle_s):
                return task  # Another process was first.
            if task:
                self.close(task.id)
            return self._insert(None, identity, request, key)

    def _is_current(self, task: Task, idle_s: float) -> bool:
        """Whether a standing task stays in use. Waiting must not end a suspension or safe mode."""
        return self._storage.clock() - self._storage.meter(task.number)[3] < idle_s or self.needs_a_person(task.id)

    def has_lapsed(self, task: Task, idle_s: float) -> bool:
        """Whether this is a standing task that the next call would replace."""
        is_standing = self._storage.execute("SELECT 1 FROM tasks WHERE id = ? AND standing_for IS NOT NULL", task.id)
        return bool(is_standing) and not self._is_current(task, idle_s)

    def needs_a_person(self, task_id: str) -> bool:
        """Whether a task is suspended or in safe mode, or has a write whose outcome is not known yet."""
        return bool(
            self._storage.execute(
                "SELECT 1 FROM tasks WHERE id = ?1 AND safe_mode IS NOT NULL "
                "UNION ALL SELECT 1 FROM suspensions WHERE scope = 'task' AND name = ?1 "
                "UNION ALL SELECT 1 FROM writes WHERE task = ?1 AND state IN ('sending', 'unknown') LIMIT 1",
                task_id,
            )
        )

    def add_usage(self, task: Task, calls: int = 0, tokens: int = 0) -> None:
        """Add calls and tokens to a task's meter, and record the time of its latest activity."""
        with self._storage.lock:
            self.advance_meter(task, self._storage.meter(task.number), calls, tokens)

    def advance_meter(self, task: Task, meter: TaskMeter, calls: int, tokens: int = 0) -> None:
        """Do what `add_usage` does, for a caller that holds the lock and has read the meter under it."""
        (old_calls, old_tokens, first_call_at, _), now = meter, self._storage.clock()
        first_call_at = first_call_at or (now if calls else 0.0)
        self._storage.set_meter(task.number, (old_calls + calls, old_tokens + tokens, first_call_at, now))

    def meter(self, task: Task) -> TaskMeter:
        return self._storage.meter(task.number)

    def add_request(self, task_id: str, text: str) -> None:
        """Append a later message from the user to a task's request."""
        self._update(task_id, "request = coalesce(request || char(10), '') || ?", text)

    def close(self, task_id: str) -> None:
        """Close a task. It makes no further call, so what the flow rules recorded about it is deleted."""
        with self._storage.invalidating_transaction():
            self._update(task_id, "closed = 1, standing_for = NULL")
            self.flow_record(task_id).clear()

    def enter_safe_mode(self, task_id: str, cause: SafeModeCause, reason: str) -> None:
        self._update(task_id, "safe_mode = ?, safe_mode_reason = ?", cause, reason)

    def leave_safe_mode(self, task_id: str) -> None:
        self._update(task_id, "safe_mode = NULL, safe_mode_reason = NULL")

    def renew_budget(self, task: Task) -> None:
        with self._storage.invalidating_transaction():
            self._storage.execute("DELETE FROM spent WHERE task = ?", task.id)
            self._clear_meter(task.number)

    def spent(self, task_id: str, item: str) -> Decimal:
        rows = self._storage.execute("SELECT amount FROM spent WHERE task = ? AND item = ?", task_id, item)
        return Decimal(rows[0][0] if rows else 0)

    def totals(self, task_id: str) -> dict[str, Decimal]:
        rows = self._storage.execute("SELECT item, amount FROM spent WHERE task = ?", task_id)
        return {item: Decimal(amount) for item, amount in rows}

    def spend(self, task_id: str, amounts: Mapping[str, Decimal]) -> None:
        """Add to a task's totals. The caller must have opened a transaction."""
        for item, amount in amounts.items():
            total = self.spent(task_id, item) + amount
            self._storage.execute("INSERT OR REPLACE INTO spent VALUES (?, ?, ?)", task_id, item, str(total))

    def flow_record(self, task_id: str) -> FlowRecord:
        return FlowRecord(self._storage, task_id)

    def _load(self, column: str, value: str) -> Task | None:
        return next(map(_task_from_row, self._storage.execute(f"{_SELECT} WHERE {column} = ?", value)), None)

    def _insert(self, task_id: str | None, identity: str, request: str | None, standing_for: str | None) -> Task:
        values = task_id or f"t-{os.urandom(5).hex()}", identity, request, self._storage.clock(), standing_for
        self._storage.execute(
            "INSERT INTO tasks (id, identity, request, opened, standing_for) VALUES (?, ?, ?, ?, ?)", *values
        )
        task = _task_from_row(self._storage.execute(f"{_SELECT} WHERE id = ?", values[0])[0])
        self._clear_meter(task.number)
        return task

    def _clear_meter(self, number: int) -> None:
        self._storage.meter(number)
        self._storage.set_meter(number, (0, 0, 0.0, self._storage.clock()))

    def _update(self, task_id: str, assignments: str, *values: str) -> None:
        with self._storage.invalidating_transaction():
            self._storage.execute(f"UPDATE tasks SET {assignments} WHERE id = ?", *values, self.get(task_id).id)


def _task_from_row(row: tuple[int, str, str, str | None, float, int, SafeModeCause | None, str | None]) -> Task:
    return Task(*row[:5], bool(row[5]), *row[6:])
