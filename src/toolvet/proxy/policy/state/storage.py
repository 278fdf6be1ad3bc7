"""The files that hold one configuration's state, shared by every proxy and command that uses it.

SQLite holds the records. The few counters that every call updates live in a memory-mapped file beside it, because one
SQLite write takes longer than relaying a call. The same file holds an epoch, which advances whenever a record changes
that a proxy may have cached. So a suspension acts on the very next call, without a query for each call. One file lock
orders all changes to both files.
"""

import fcntl
import hashlib
import mmap
import os
import struct
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder
from toolvet.core.store import open_database, transaction
from toolvet.proxy.policy.state.schema import MIGRATIONS

T = TypeVar("T")
TaskMeter = tuple[int, int, float, float]
"""A task's calls, its tokens of results, and the times of its first and its latest call."""

_METER = struct.Struct("<qqdd")
_EPOCH = struct.Struct("<Q")
_GROW_BYTES = 64 * 1024
_MAX_CACHED = 10_000


def storage_folder(real_path: Path) -> Path:
    """Return the folder for the state of the configuration at this resolved path."""
    return state_folder() / "policy" / hashlib.sha256(os.fsencode(real_path)).hexdigest()[:24]


class StateLock:
    """A reentrant lock that excludes other processes and other threads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread_lock = threading.RLock()
        self._depth = 0

    def __enter__(self) -> None:
        self._thread_lock.acquire()
        if not self._depth:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            except BaseException:
                self._thread_lock.release()
                raise
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._thread_lock.release()


class Storage:
    """The database, the file of meters and the lock of one state folder."""

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self.folder = folder
        self.clock = clock
        self.database = open_database(folder / "state.db", MIGRATIONS)
        try:
            self._descriptor = os.open(folder / "meters", os.O_RDWR | os.O_CREAT, 0o600)
            self.lock = StateLock(self._descriptor)
            self._map = self._map_at_least(_GROW_BYTES)
        except OSError as error:
            self.database.close()
            raise UsageError(f"cannot open {folder / 'meters'}: {error.strerror}") from None
        self._cache: dict[Hashable, Any] = {}
        self._cache_epoch = b""

    def close(self) -> None:
        self.database.close()
        self._map.close()
        os.close(self._descriptor)

    def execute(self, query: str, *values: object) -> list[Any]:
        with self.lock:
            return self.database.execute(query, values).fetchall()

    def insert(self, query: str, *values: object) -> int:
        """Insert one row, and return its id."""
        with self.lock:
            return self.database.execute(query, values).lastrowid or 0

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Open a transaction for records that no process caches."""
        with self.lock, transaction(self.database, durable=durable):
            yield

    @contextmanager
    def invalidating_transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Open a transaction that also invalidates the cache of every process."""
        with self.lock:
            self._advance_epoch()  # Also before the change, so that a crash cannot leave stale caches.
            try:
                with transaction(self.database, durable=durable):
                    yield
            finally:
                self._advance_epoch()

    def get_cached(self, key: Hashable, load: Callable[..., T], *arguments: Any) -> T:
        """Return what `load` gives, calling it again only after the cache was invalidated."""
        if self._map[: _EPOCH.size] != self._cache_epoch or key not in self._cache:
            with self.lock:
                value = load(*arguments)
                if (epoch := self._map[: _EPOCH.size]) != self._cache_epoch or self._is_cache_full():
                    self._cache, self._cache_epoch = {}, epoch
                self._cache[key] = value
                return value
        return self._cache[key]  # type: ignore[no-any-return]

    def meter(self, number: int) -> TaskMeter:
        """Read the meter of the task with this number. Numbers start at 1, because slot 0 holds the epoch."""
        if (end := (number + 1) * _METER.size) > len(self._map):
            self._map = self._map_at_least(end + _GROW_BYTES)
        return _METER.unpack_from(self._map, number * _METER.size)

    def set_meter(self, number: int, meter: TaskMeter) -> None:
        """Write a task's meter. The caller must hold the lock, and must have read the meter so that it is mapped."""
        _METER.pack_into(self._map, number * _METER.size, *meter)

    def _is_cache_full(self) -> bool:
        return len(self._cache) > _MAX_CACHED

    def _advance_epoch(self) -> None:
        _EPOCH.pack_into(self._map, 0, _EPOCH.unpack_from(self._map)[0] + 1)

    def _map_at_least(self, size: int) -> mmap.mmap:
        with self.lock:
            # Write zeros, not a sparse file, so that a full disk fails here and not as SIGBUS during a call.
            if (current_size := os.fstat(self._descriptor).st_size) < size:
                os.pwrite(self._descriptor, bytes(size - current_size), current_size)
            return mmap.mmap(self._descriptor, 0)
