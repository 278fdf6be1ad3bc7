"""Store requests for a person's approval. A grant is bound to one exact call, expires, and can be used once.

Each change of state is atomic, so of two racing calls, or two clicks, exactly one has an effect.
"""

import os
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, json, structs

from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json
from toolvet.proxy.policy.call import CallSubject
from toolvet.proxy.policy.state.storage import Storage

MAX_PENDING = 100
"""The most pending requests that a task may have, so that one agent cannot flood a person with them."""

ApprovalState = Literal["pending", "granted", "refused", "used", "expired"]

_SELECT = "SELECT id, state, task, action, requested, expires, answered_by FROM approvals"


class HeldCall(Struct, frozen=True, kw_only=True):
    """What a person is shown about a held call in order to answer. Secrets are masked."""

    server: str
    subject: CallSubject = "tool"
    tool: str
    arguments: Json
    identity: str
    request: str | None = None
    rule: str | None = None
    reason: str = ""
    audit: str = ""
    """What the audit saw the tool do."""
    undo: str = ""
    """Whether the call can be undone, in words."""
    policy: str = ""
    operations: tuple[str, ...] = ()
    """What the call may ask of services, or what the held request asks."""
    http_request: str | None = None
    """The method, URL and body of the server's request, if that is what is held and not the call."""


class ApprovalRequest(HeldCall, frozen=True, kw_only=True):
    """A request for approval: the held call, and the state of its answer."""

    id: str
    state: ApprovalState
    task: str
    requested: float
    expires: float
    by: str | None


class ApprovalRequests:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.on_request: list[Callable[[ApprovalRequest], object]] = []
        """Callbacks for each new request. Only a proxy that shares this object calls them."""

    def all(self, task: str | None = None) -> list[ApprovalRequest]:
        """List the requests of one task or of all tasks, oldest first."""
        return self._select("?1 IS NULL OR task = ?1 ORDER BY rowid", task)

    def get(self, approval_id: str) -> ApprovalRequest:
        if found := self._select("id = ?", approval_id):
            return found[0]
        hint = did_you_mean(approval_id, (approval.id for approval in self.all()))
        raise UsageError(
            f'this configuration has no approval "{one_line(approval_id)}".{hint} See `toolvet approvals list`.'
        )

    def grant(self, approval_id: str, by: str | None = None) -> ApprovalRequest:
        """Grant a request. A second grant neither extends the first nor allows a second use."""
        return self._answer(approval_id, "granted", by, from_states=("pending",))

    def refuse(self, approval_id: str, by: str | None = None) -> ApprovalRequest:
        """Refuse a request, or take back a grant that has not been used."""
        return self._answer(approval_id, "refused", by, from_states=("pending", "granted"))

    def request(
        self, binding: str, task: str, held_call: HeldCall, lifetime_s: float
    ) -> tuple[ApprovalRequest | None, bool]:
        """Return the existing request for this binding or else a new one, and whether it is new.

        A refused request is returned until a caller has been told of the refusal. The request is None if the task has
        too many pending.
        """
        now = self._storage.clock()
        with self._storage.transaction():
            if found := self._select("binding = ? AND expires > ? AND state != 'used' AND NOT told", binding, now):
                return found[0], False
            if len(self._select("task = ? AND state = 'pending' AND expires > ?", task, now)) >= MAX_PENDING:
                return None, False
            approval_id = os.urandom(5).hex()
            self._storage.execute(
                "INSERT INTO approvals VALUES (?, 'pending', ?, ?, ?, ?, ?, ?, NULL, 0)",
                *(approval_id, binding, task, json.encode(held_call).decode(), now, lifetime_s, now + lifetime_s),
            )
            return self.get(approval_id), True

    def use(self, approval_id: str, binding: str) -> bool:
        """Use up a grant. Returns True for one caller only, and only if the binding is still the same."""
        with self._storage.transaction(durable=True):
            updated = self._storage.execute(
                "UPDATE approvals SET state = 'used' "
                "WHERE id = ? AND binding = ? AND state = 'granted' AND expires > ? RETURNING id",
                *(approval_id, binding, self._storage.clock()),
            )
        return bool(updated)

    def expire(self, approval_id: str) -> None:
        """Make a request expire at once."""
        self._storage.execute(
            "UPDATE approvals SET expires = min(expires, ?) WHERE id = ?", self._storage.clock(), approval_id
        )

    def mark_refusal_delivered(self, approval_id: str) -> None:
        """Record that a caller has been told of a refusal, so that the same call can ask again."""
        self._storage.execute("UPDATE approvals SET told = 1 WHERE id = ? AND state = 'refused'", approval_id)

    def _answer(
        self, approval_id: str, state: ApprovalState, by: str | None, from_states: tuple[str, ...]
    ) -> ApprovalRequest:
        with self._storage.transaction(durable=True):
            found = self.get(approval_id).state
            if found in from_states:
                self._storage.execute(
                    "UPDATE approvals SET state = ?, answered_by = ?, expires = ? + lasts_s WHERE id = ?",
                    *(state, by, self._storage.clock(), approval_id),
                )
            elif found != state:
                raise UsageError(
                    f"approval {approval_id} is {found}, so it cannot be {state}. A new call will ask again."
                )
            return self.get(approval_id)

    def _select(self, where: str, *values: object) -> list[ApprovalRequest]:
        return [self._from_row(row) for row in self._storage.execute(f"{_SELECT} WHERE {where}", *values)]

    def _from_row(self, row: tuple[Any, ...]) -> ApprovalRequest:
        approval_id, state, task, held_call, requested, expires, by = row
        if state in ("pending", "granted") and expires <= self._storage.clock():
            state = "expired"
        fields = structs.asdict(json.decode(held_call, type=HeldCall))
        return ApprovalRequest(
            id=approval_id, state=state, task=task, requested=requested, expires=expires, by=by, **fields
        )
