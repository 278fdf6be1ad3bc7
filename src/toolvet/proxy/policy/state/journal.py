"""The journal records every write of a task before it is sent, and then its outcome.

A process that sends writes holds a lock on a file of its own for as long as it lives. So if a write is still `sending`
and its sender's lock is free, the sender died before the reply came, and the outcome is unknown. A
sender that cannot record an outcome, as on a full disk, gives up its lock to the same effect.
"""

import fcntl
import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, json

from toolvet.core.errors import UsageError
from toolvet.core.wire import Json
from toolvet.proxy.policy.call import PolicyCall
from toolvet.proxy.policy.state.storage import Storage

MAX_REFUSED = 1000
"""The most refused writes that are kept for a task. The trace has them all."""

MAX_VALUE_CHARACTERS = 1000
"""A longer argument is stored cut short, since a person needs only to recognize the write. The trace has it whole."""

WriteState = Literal["sending", "prepared", "confirmed", "failed", "not_sent", "unknown", "reviewed"]
"""`prepared`: a draft, or the server asked for more input. `failed`: the server answered with an error. `reviewed`: the
outcome was unknown, and a person let the task go on."""

_SELECT = "SELECT id, task, server, tool, arguments, time, state, detail, compensation, compensated FROM writes"
_SENT_LATER = (
    "(state = 'not_sent' AND EXISTS (SELECT 1 FROM writes AS later WHERE later.task = writes.task "
    "AND later.state IN ('sending', 'prepared', 'confirmed', 'failed', 'unknown', 'reviewed') "
    "AND later.digest = writes.digest AND later.id > writes.id))"
)


class Compensation(Struct, frozen=True):
    """The tool call that undoes a write."""

    tool: str
    arguments: Json


class JournalEntry(Struct, frozen=True):
    """One entry in the journal."""

    id: int
    task: str
    server: str
    tool: str
    arguments: Json
    time: float
    state: WriteState
    detail: str
    compensation: Compensation | None
    compensated: bool


class WriteJournal:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sender_id = os.urandom(8).hex()
        self._lock_fd: int | None = None

    def close(self) -> None:
        if (descriptor := self._lock_fd) is not None:
            self._lock_fd = None
            os.close(descriptor)
            self._lock_path(self._sender_id).unlink(missing_ok=True)

    def abandon_open_writes(self) -> None:
        """Make this process's open writes look orphaned to every process. Unlike a record, that needs no space."""
        with self._storage.lock:
            self.close()
            self._sender_id = os.urandom(8).hex()

    def task_writes(self, task_id: str) -> list[JournalEntry]:
        """List a task's writes. One that was held or refused, and sent on a later try, is listed once, as sent."""
        rows = self._storage.execute(f"{_SELECT} WHERE task = ? AND NOT {_SENT_LATER} ORDER BY id", task_id)
        return [_entry_from_row(row) for row in rows]

    def latest_unknown(self, task_id: str, server: str) -> JournalEntry | None:
        query = f"{_SELECT} WHERE task = ? AND state = 'unknown' AND server = ? ORDER BY id DESC LIMIT 1"
        return next(map(_entry_from_row, self._storage.execute(query, task_id, server)), None)

    def get(self, write_id: int) -> JournalEntry:
        for row in self._storage.execute(f"{_SELECT} WHERE id = ?", write_id):
            return _entry_from_row(row)
        raise UsageError(f"there is no write {write_id}. See `toolvet tasks show`.")

    def begin(self, task_id: str, call: PolicyCall, digest: str, masked_arguments: Json) -> int:
        self._hold_sender_lock()
        return self._insert(task_id, call, digest, masked_arguments, "sending", "")

    def record_refusal(self, task_id: str, call: PolicyCall, masked_arguments: Json, reason: str) -> None:
        """Record a refused write, unless the same one is recorded already or the task has reached the limit."""
        with self._storage.transaction():
            digest, refused = call.digest, self.digests(task_id, "not_sent")
            if digest not in refused and len(refused) < MAX_REFUSED:
                self._insert(task_id, call, digest, masked_arguments, "not_sent", reason)

    def set_state(
        self, write_id: int, state: WriteState, detail: str = "", compensation: Compensation | None = None
    ) -> None:
        undo = compensation and json.encode(compensation).decode()
        query = "UPDATE writes SET state = ?, detail = ?, compensation = ? WHERE id = ?"
        try:
            self._storage.execute(query, state, detail, undo, write_id)
        except Exception:
            self.abandon_open_writes()
            raise

    def has(self, task_id: str, state: WriteState, digest: str) -> bool:
        query = "SELECT 1 FROM writes WHERE task = ? AND state = ? AND digest = ? LIMIT 1"
        return bool(self._storage.execute(query, task_id, state, digest))

    def digests(self, task_id: str, state: WriteState) -> set[str]:
        rows = self._storage.execute(
            f"SELECT digest FROM writes WHERE task = ? AND state = ? AND NOT {_SENT_LATER}", task_id, state
        )
        return {digest for (digest,) in rows}

    def resolve_unknown(self, task_id: str, state: WriteState, detail: str, digest: str | None = None) -> None:
        self._storage.execute(
            "UPDATE writes SET state = ?1, detail = ?2 WHERE task = ?3 AND state = 'unknown' "
            "AND (?4 IS NULL OR digest = ?4)",
            *(state, detail, task_id, digest),
        )

    def orphaned_writes(self, task_id: str) -> list[JournalEntry]:
        """List the task's writes whose sender died before the reply came."""
        rows = self._storage.execute(
            "SELECT id, sender FROM writes WHERE task = ? AND state = 'sending' AND sender != ?",
            task_id,
            self._sender_id,
        )
        return [self.get(write_id) for write_id, sender in rows if not self._is_sender_alive(sender)]

    def mark_compensated(self, write_id: int, compensated: bool = True) -> bool:
        """Set whether a write's compensation was sent. Returns True only for the caller that changed it."""
        with self._storage.transaction(durable=True):
            query = "UPDATE writes SET compensated = ?1 WHERE id = ?2 AND compensated != ?1 RETURNING id"
            return bool(self._storage.execute(query, compensated, write_id))

    def _insert(
        self, task_id: str, call: PolicyCall, digest: str, masked_arguments: Json, state: WriteState, detail: str
    ) -> int:
        return self._storage.insert(
            "INSERT INTO writes (task, server, tool, arguments, digest, time, state, detail, sender) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(task_id, call.server, call.name, _encode_shortened(masked_arguments), digest),
            *(self._storage.clock(), state, detail, self._sender_id),
        )

    def _lock_path(self, name: str) -> Path:
        return self._storage.folder / f"sender-{name}"

    def _hold_sender_lock(self) -> None:
        if self._lock_fd is None:
            self._lock_fd = os.open(self._lock_path(self._sender_id), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX)

    def _is_sender_alive(self, sender: str) -> bool:
        path = self._lock_path(sender)
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        path.unlink(missing_ok=True)
        return False


def _encode_shortened(arguments: Json) -> str:
    encoded = json.encode(arguments)
    if len(encoded) > MAX_VALUE_CHARACTERS:
        encoded = json.encode({name: _shorten(value) for name, value in arguments.items()})
    return encoded.decode()


def _shorten(value: object) -> object:
    text = value if isinstance(value, str) else json.encode(value).decode()
    return value if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]}… ({len(text):,} characters)"


def _entry_from_row(row: tuple[Any, ...]) -> JournalEntry:
    write_id, task, server, tool, arguments, time, state, detail, undo, compensated = row
    compensation = json.decode(undo, type=Compensation) if undo else None
    return JournalEntry(
        write_id, task, server, tool, json.decode(arguments), time, state, detail, compensation, bool(compensated)
    )
