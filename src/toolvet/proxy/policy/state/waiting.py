"""Tell whether a call still waits for the answer to its approval request.

A waiting call holds a lock on a file. So the mark ends however the wait does, even if the proxy is killed.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolvet.proxy.policy.state.storage import Storage


class WaitingCalls:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @contextmanager
    def mark(self, approval_id: str) -> Iterator[None]:
        """Mark a request as awaited until the block ends. Several calls may wait for one request."""
        with self._storage.lock:
            file = self._path(approval_id).open("ab")
            fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            file.close()
            self.is_awaited(approval_id)

    def is_awaited(self, approval_id: str) -> bool:
        """Whether any call waits for this request. If none does, the request's file is removed."""
        path = self._path(approval_id)
        with self._storage.lock:
            try:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                return True
            except FileNotFoundError:
                pass
        return False

    def _path(self, approval_id: str) -> Path:
        return self._storage.folder / f"waiting-{approval_id}"
