"""Requests for a person's approval. A grant is bound to one exact action, expires, and is good once.

Each move is a single conditional UPDATE, so of two racing calls, or two clicks, exactly one has an effect.
"""

import os
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, json, structs

from toolvet.errors import UsageError
from toolvet.policy.call import Subject
from toolvet.policy.state.storage import Storage
from toolvet.text import did_you_mean, one_line
from toolvet.wire import Json

MAX_PENDING = 100
"""For each task, so that one agent cannot bury a person."""

ApprovalState = Literal["pending", "granted", "refused", "used", "expired"]

_SELECT = "SELECT id, state, task, action, requested, expires, answered_by FROM approvals"


class Action(Struct, frozen=True, kw_only=True):
    """All that a person needs in order to answer. Secrets are masked."""

    server: str
    subject: Subject = "tool"
    tool: str
    arguments: Json
    identity: str
    request: str | None = None
    rule: str | None = None
    reason: str = ""
    audit: str = ""
    """What the audit saw the tool do."""
    undo: str = ""
    """Whether it can be undone."""
    policy: str = ""


class Approval(Action, frozen=True, kw_only=True):
    id: str
    state: ApprovalState
    task: str
    requested: float
    expires: float
    by: str | None


class Approvals:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.on_request: list[Callable[[Approval], object]] = []
        """A proxy that uses this very object calls them with each fresh request."""

    def all(self, task: str | None = None) -> list[Approval]:
        """Oldest first."""
        return self._select("?1 IS NULL OR task = ?1 ORDER BY rowid", task)

    def get(self, approval_id: str) -> Approval:
        if found := self._select("id = ?", approval_id):
            return found[0]
        nearest = did_you_mean(approval_id, (approval.id for approval in self.all()))
        raise UsageError(
            f'this configuration has no approval "{one_line(approval_id)}".{nearest} See `toolvet approvals list`.'
        )

    def grant(self, approval_id: str, by: str | None = None) -> Approval:
        """A second grant changes nothing: it neither extends the first nor makes it good twice."""
        return self._answer(approval_id, "granted", by, moves_from=("pending",))

    def refuse(self, approval_id: str, by: str | None = None) -> Approval:
        """Also takes back a grant that has not been used."""
        return self._answer(approval_id, "refused", by, moves_from=("pending", "granted"))

    def request(self, binding: str, task: str, action: Action, lasts_s: float) -> tuple[Approval | None, bool]:
        """The standing request for this binding or else a fresh one, and whether it is fresh.

        A refusal stands until a caller has been told of it. None means that too many are pending.
        """
        now = self._storage.clock()
        with self._storage.writing():
            if found := self._select("binding = ? AND expires > ? AND state != 'used' AND NOT told", binding, now):
                return found[0], False
            if len(self._select("task = ? AND state = 'pending' AND expires > ?", task, now)) >= MAX_PENDING:
                return None, False
            approval_id = os.urandom(5).hex()
            self._storage.rows(
                "INSERT INTO approvals VALUES (?, 'pending', ?, ?, ?, ?, ?, ?, NULL, 0)",
                *(approval_id, binding, task, json.encode(action).decode(), now, lasts_s, now + lasts_s),
            )
            return self.get(approval_id), True

    def use(self, approval_id: str, binding: str) -> bool:
        """Spend a grant. True for one caller only, and only if what it was bound to still holds."""
        with self._storage.writing(durable=True):
            spent = self._storage.rows(
                "UPDATE approvals SET state = 'used' "
                "WHERE id = ? AND binding = ? AND state = 'granted' AND expires > ? RETURNING id",
                *(approval_id, binding, self._storage.clock()),
            )
        return bool(spent)

    def void(self, approval_id: str) -> None:
        """Let it expire now."""
        self._storage.rows(
            "UPDATE approvals SET expires = min(expires, ?) WHERE id = ?", self._storage.clock(), approval_id
        )

    def mark_told(self, approval_id: str) -> None:
        self._storage.rows("UPDATE approvals SET told = 1 WHERE id = ? AND state = 'refused'", approval_id)

    def _answer(self, approval_id: str, state: ApprovalState, by: str | None, moves_from: tuple[str, ...]) -> Approval:
        with self._storage.writing(durable=True):
            found = self.get(approval_id).state
            if found in moves_from:
                self._storage.rows(
                    "UPDATE approvals SET state = ?, answered_by = ?, expires = ? + lasts_s WHERE id = ?",
                    *(state, by, self._storage.clock(), approval_id),
                )
            elif found != state:
                raise UsageError(
                    f"approval {approval_id} is {found}, so it cannot be {state}. Another call will ask anew."
                )
            return self.get(approval_id)

    def _select(self, where: str, *values: object) -> list[Approval]:
        return [self._approval(row) for row in self._storage.rows(f"{_SELECT} WHERE {where}", *values)]

    def _approval(self, row: tuple[Any, ...]) -> Approval:
        approval_id, state, task, action, requested, expires, by = row
        if state in ("pending", "granted") and expires <= self._storage.clock():
            state = "expired"
        shown = structs.asdict(json.decode(action, type=Action))
        return Approval(id=approval_id, state=state, task=task, requested=requested, expires=expires, by=by, **shown)
