"""Store requests for a person's approval.

A grant is bound to one exact call, expires, and can be used once. A grant for a task is bound to one tool instead, and
stays granted until the task ends or someone takes it back.

Each change of state is atomic, so of two racing calls, or two clicks, exactly one has an effect.
"""

import os
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, json, structs

from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json
from toolvet.proxy.policy.approvers import Answerer, ApproverTerms, why_cannot_grant
from toolvet.proxy.policy.call import CallSubject
from toolvet.proxy.policy.state.storage import Storage
from toolvet.proxy.policy.state.waiting import WaitingCalls

MAX_PENDING = 100
"""The most pending requests that a task may have, so that one agent cannot flood a person with them."""

ApprovalState = Literal["pending", "granted", "refused", "used", "expired"]

_SELECT = (
    "SELECT id, state, task, action, requested, expires, answered_by, binding, "
    "(SELECT closed FROM tasks WHERE tasks.id = approvals.task) FROM approvals"
)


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
    approvers: ApproverTerms = ApproverTerms()
    task_grant_s: float = 0
    """The longest that a grant for the rest of the task would last, or 0 if only this one call can be granted."""
    task_binding: str | None = None
    """The hash to which such a grant would be bound."""


class ApprovalRequest(HeldCall, frozen=True, kw_only=True):
    """A request for approval: the held call, and the state of its answer."""

    id: str
    state: ApprovalState
    task: str
    requested: float
    expires: float
    by: str | None
    for_task: bool = False
    """Whether it was granted for the rest of its task."""
    gave_up: bool = False
    """Whether it is pending although no call waits for it. In the result of a grant, whether that was so."""


class ApprovalRequests:
    def __init__(self, storage: Storage, waiting: WaitingCalls) -> None:
        self._storage = storage
        self._waiting = waiting
        self.on_request: list[Callable[[ApprovalRequest], object]] = []
        """Callbacks for each new request. Only a proxy that shares this object calls them."""

    def all(self, task: str | None = None) -> list[ApprovalRequest]:
        """List the requests of one task or of all tasks, oldest first."""
        return self._select("?1 IS NULL OR task = ?1 ORDER BY rowid", task)

    def open(self) -> list[ApprovalRequest]:
        """List the requests that can be answered, and the grants that can be taken back."""
        found = self._select("state IN ('pending', 'granted') AND expires > ? ORDER BY rowid", self._storage.clock())
        return [each for each in found if each.state != "expired"]

    def find(self, approval_id: str) -> ApprovalRequest | None:
        return next(iter(self._select("id = ?", approval_id)), None)

    def find_task_grant(self, task_binding: str | None) -> ApprovalRequest | None:
        found = self._select("binding = ? AND state = 'granted'", task_binding) if task_binding else []
        return next((each for each in found if each.state == "granted"), None)

    def get(self, approval_id: str) -> ApprovalRequest:
        if found := self.find(approval_id):
            return found
        hint = did_you_mean(approval_id, (approval.id for approval in self.all()))
        raise UsageError(
            f'this configuration has no approval "{one_line(approval_id)}".{hint} See `toolvet approvals list`.'
        )

    def grant(
        self, approval_id: str, by: str | None = None, *, for_task: bool = False, answerer: Answerer | None = None
    ) -> ApprovalRequest:
        """Grant a request, if the `answerer` may. That is the user of this machine unless someone else is given.

        A second grant neither extends the first nor allows a second use.
        """
        with self._storage.transaction(durable=True):
            found = self.get(approval_id)
            if reason := why_cannot_grant(found, answerer or Answerer.local()):
                raise UsageError(f"request {found.id} was not granted, because {reason}.")
            if for_task and not found.task_grant_s:
                raise UsageError(f"request {found.id} can be granted only once, and not for the rest of its task.")
            if found.state == "granted" and for_task != found.for_task:
                raise UsageError(
                    f"request {found.id} is already granted {'for its task' if found.for_task else 'once'}."
                )
            self._answer(found, "granted", by, from_states=("pending",))
            if for_task and found.state == "pending":
                self._storage.execute(
                    "UPDATE approvals SET binding = ?, expires = ? WHERE id = ?",
                    *(found.task_binding, self._storage.clock() + found.task_grant_s, found.id),
                )
            return structs.replace(self.get(approval_id), gave_up=found.gave_up)

    def refuse(self, approval_id: str, by: str | None = None) -> ApprovalRequest:
        """Refuse a request, or take back a grant that is for a task or has not been used."""
        with self._storage.transaction(durable=True):
            found = self.get(approval_id)
            self._answer(found, "refused", by, from_states=("pending", "granted"))
            # Two requests for one tool may both have been granted for the task, and the tool must ask again.
            while found.for_task and (other := self.find_task_grant(found.task_binding)):
                self._answer(other, "refused", by, from_states=("granted",))
            return self.get(approval_id)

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
        """Use a grant, if its binding is still the same. Unless it is for a task, only one caller gets True."""
        with self._storage.transaction(durable=True):
            if (found := self.find(approval_id)) and found.for_task:
                return found.state == "granted" and found.task_binding == binding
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

    def end_task_grants(self, task: str) -> None:
        for approval in self.all(task):
            if approval.for_task:
                self.expire(approval.id)

    def mark_refusal_delivered(self, approval_id: str) -> None:
        """Record that a caller has been told of a refusal, so that the same call can ask again."""
        self._storage.execute("UPDATE approvals SET told = 1 WHERE id = ? AND state = 'refused'", approval_id)

    def _answer(
        self, found: ApprovalRequest, state: ApprovalState, by: str | None, from_states: tuple[str, ...]
    ) -> None:
        if found.state in from_states:
            self._storage.execute(
                "UPDATE approvals SET state = ?, answered_by = ?, expires = ? + lasts_s WHERE id = ?",
                *(state, by, self._storage.clock(), found.id),
            )
        elif found.state != state:
            raise UsageError(
                f"approval {found.id} is {found.state}, so it cannot be {state}. A new call will ask again."
            )

    def _select(self, where: str, *values: object) -> list[ApprovalRequest]:
        with self._storage.lock:  # Or a call that has just got its answer would seem to have given up.
            return [self._from_row(row) for row in self._storage.execute(f"{_SELECT} WHERE {where}", *values)]

    def _from_row(self, row: tuple[Any, ...]) -> ApprovalRequest:
        approval_id, state, task, held_call, requested, expires, by, binding, is_task_closed = row
        fields = structs.asdict(json.decode(held_call, type=HeldCall))
        for_task = binding == fields["task_binding"]
        if state in ("pending", "granted") and (expires <= self._storage.clock() or (for_task and is_task_closed)):
            state = "expired"
        return ApprovalRequest(
            id=approval_id,
            state=state,
            task=task,
            requested=requested,
            expires=expires,
            by=by,
            for_task=for_task,
            gave_up=state == "pending" and not self._waiting.is_awaited(approval_id),
            **fields,
        )
