"""Store who started each MCP task, so that its owner can still fetch its result after the proxy has restarted."""

from msgspec import Struct, json

from toolvet.proxy.policy.call import PolicyCall, digest_of
from toolvet.proxy.policy.state.storage import Storage

MAX_MCP_TASKS = 10_000
"""How many MCP tasks are remembered. Beyond that, the oldest is forgotten."""


class StoredMcpTask(Struct, frozen=True):
    """The call that started an MCP task, with its secrets masked, and its entry in the journal if it writes."""

    call: PolicyCall
    write_id: int | None


class StoredMcpTasks:
    """The MCP tasks of all servers. Only a hash of each id is kept, since an id may give access to the task."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(self, owner: str, mcp_task_id: object, stored: StoredMcpTask) -> None:
        values = owner, digest_of([stored.call.server, mcp_task_id]), json.encode(stored).decode()
        with self._storage.transaction():
            [(number,)] = self._storage.execute("REPLACE INTO mcp_tasks VALUES (?, ?, ?) RETURNING rowid", *values)
            self._storage.execute("DELETE FROM mcp_tasks WHERE rowid <= ?", number - MAX_MCP_TASKS)

    def find(self, server: str, owner: str, mcp_task_id: object) -> StoredMcpTask | None:
        """Return an MCP task, if the toolvet task `owner` started it."""
        query = "SELECT record FROM mcp_tasks WHERE task = ? AND id_hash = ?"
        rows = self._storage.execute(query, owner, digest_of([server, mcp_task_id]))
        return json.decode(rows[0][0], type=StoredMcpTask) if rows else None
