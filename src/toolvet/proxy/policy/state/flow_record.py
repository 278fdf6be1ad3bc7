"""Store what the flow rules have recorded about a task."""

from array import array
from collections.abc import Collection, Iterable

from toolvet.proxy.policy.state.storage import Storage


class FlowRecord:
    """One task's sets of strings, and of 8-byte hashes of passages, by topic.

    There is about one hash for each word of a reply. So a reply's hashes are packed into one row, which takes a tenth
    of the space of a row for each.
    """

    def __init__(self, storage: Storage, task_id: str) -> None:
        self._storage = storage
        self._task_id = task_id

    def add(self, topic: str, values: Iterable[str]) -> None:
        with self._storage.transaction():
            rows = ((self._task_id, topic, value) for value in values)
            self._storage.database.executemany("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", rows)

    def read(self, topic: str) -> set[str]:
        rows = self._storage.execute("SELECT note FROM notes WHERE task = ? AND topic = ?", self._task_id, topic)
        return {value for (value,) in rows}

    def add_hashes(self, topic: str, hashes: Collection[bytes]) -> None:
        """Store the hashes of one reply, unless the task has read the same reply before."""
        if hashes:
            self._storage.execute(
                "INSERT INTO passages SELECT ?1, ?2, ?3 "
                "WHERE NOT EXISTS (SELECT 1 FROM passages WHERE task = ?1 AND topic = ?2 "
                "AND length(hashes) = length(?3) AND hashes = ?3)",
                *(self._task_id, topic, b"".join(sorted(hashes))),
            )

    def has_any_hash(self, topic: str, hashes: Collection[bytes]) -> bool:
        wanted = set(array("Q", b"".join(hashes)))
        rows = self._storage.execute("SELECT hashes FROM passages WHERE task = ? AND topic = ?", self._task_id, topic)
        # The rows that were migrated from format 1 are in hex.
        packed = (bytes.fromhex(row) if isinstance(row, str) else row for (row,) in rows)
        return any(not wanted.isdisjoint(array("Q", row)) for row in packed)

    def clear(self) -> None:
        with self._storage.transaction():
            for table in ("notes", "passages"):
                self._storage.execute(f"DELETE FROM {table} WHERE task = ?", self._task_id)
