"""Store suspensions of a task, a server or everything. Every proxy sees a suspension on its next call."""

from typing import Literal

from msgspec import Struct

from toolvet.proxy.policy.state.storage import Storage

SuspensionScope = Literal["everything", "server", "task"]


class Suspension(Struct, frozen=True):
    """A person's order to refuse the calls of a task, of a server or of everything, until they resume it."""

    scope: SuspensionScope
    name: str
    reason: str
    since: float

    def __str__(self) -> str:
        subject = "everything" if self.scope == "everything" else f"{self.scope} {self.name}"
        return f"{subject} is suspended" + (f" ({self.reason})" if self.reason else "")


class Suspensions:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def all(self) -> list[Suspension]:
        return self._storage.get_cached("suspensions", self._load)

    def find(self, server: str | None, task_id: str) -> Suspension | None:
        """Return a suspension that applies to this server or this task, if there is one."""
        for suspension in self.all():
            if (suspension.scope, suspension.name) in (("everything", ""), ("server", server), ("task", task_id)):
                return suspension
        return None

    def suspend(self, scope: SuspensionScope, name: str = "", reason: str = "") -> None:
        with self._storage.invalidating_transaction():
            row = scope, name, reason, self._storage.clock()
            self._storage.execute("INSERT OR REPLACE INTO suspensions VALUES (?, ?, ?, ?)", *row)

    def resume(self, scope: SuspensionScope, name: str = "") -> bool:
        """Lift a suspension, and return whether there was one."""
        with self._storage.invalidating_transaction():
            return bool(
                self._storage.execute("DELETE FROM suspensions WHERE scope = ? AND name = ? RETURNING 1", scope, name)
            )

    def _load(self) -> list[Suspension]:
        return [Suspension(*row) for row in self._storage.execute("SELECT * FROM suspensions ORDER BY since")]
