"""The files that hold one configuration's state, shared by every proxy and command that uses it.

SQLite holds the records. The few counters that every call updates live in a memory-mapped file beside it, because one
SQLite write takes longer than relaying a call. The same file holds an epoch, which advances whenever a record changes
that a proxy may have cached. So a suspension acts on the very next call, without a query for each call. One file lock
orders all changes to both files.
"""

import fcntl
import mmap
import os
import struct
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from toolvet.errors import UsageError
from toolvet.policy.state.schema import MIGRATIONS
from toolvet.store import open_database, transaction

T = TypeVar("T")
Meter = tuple[int, int, float, float]
"""A task's calls, its tokens of results, and the times of its first and its latest call."""

_METER = struct.Struct("<qqdd")
_EPOCH = struct.Struct("<Q")
_GROW_BYTES = 64 * 1024
_MAX_REMEMBERED = 10_000


class Lock:
    """A reentrant lock that excludes other processes and other threads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._threads = threading.RLock()
        self._depth = 0

    def __enter__(self) -> None:
        self._threads.acquire()
        if not self._depth:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            except BaseException:
                self._threads.release()
                raise
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._threads.release()


class Storage:
    """The database, the file of meters and the lock of one state folder."""

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self.folder = folder
        self.clock = clock
        self.database = open_database(folder / "state.db", MIGRATIONS)
        try:
            self._descriptor = os.open(folder / "meters", os.O_RDWR | os.O_CREAT, 0o600)
            self.lock = Lock(self._descriptor)
            self._map = self._map_at_least(_GROW_BYTES)
        except OSError as error:
            self.database.close()
            raise UsageError(f"cannot open {folder / 'meters'}: {error.strerror}") from None
        self._remembered: dict[Hashable, Any] = {}
        self._remembered_at = b""

    def close(self) -> None:
        self.database.close()
        self._map.close()
        os.close(self._descriptor)

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.lock:
            return self.database.execute(query, values).fetchall()

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[None]:
        """Open a transaction for records that no process caches."""
        with self.lock, transaction(self.database, durable=durable):
            yield

    @contextmanager
    def changing(self, *, durable: bool = True) -> Iterator[None]:
        """Open a transaction that also invalidates the cache of every process."""
        with self.lock:
            self._advance_epoch()  # Also before the change, so that a crash cannot leave stale caches.
            try:
                with transaction(self.database, durable=durable):
                    yield
            finally:
                self._advance_epoch()

    def remember(self, key: Hashable, load: Callable[..., T], *arguments: Any) -> T:
        """Return what `load` gives, calling it again only after the cache was invalidated."""
        if self._map[: _EPOCH.size] != self._remembered_at or key not in self._remembered:
            with self.lock:
                value = load(*arguments)
                if (epoch := self._map[: _EPOCH.size]) != self._remembered_at or self._is_full():
                    self._remembered, self._remembered_at = {}, epoch
                self._remembered[key] = value
                return value
        return self._remembered[key]  # type: ignore[no-any-return]

    def meter(self, number: int) -> Meter:
        """Read the meter of the task with this number. Numbers start at 1, because slot 0 holds the epoch."""
        if (end := (number + 1) * _METER.size) > len(self._map):
            self._map = self._map_at_least(end + _GROW_BYTES)
        return _METER.unpack_from(self._map, number * _METER.size)

    def set_meter(self, number: int, meter: Meter) -> None:
        """Write a task's meter. The caller must hold the lock, and must have read the meter so that it is mapped."""
        _METER.pack_into(self._map, number * _METER.size, *meter)

    def _is_full(self) -> bool:
        return len(self._remembered) > _MAX_REMEMBERED

    def _advance_epoch(self) -> None:
        _EPOCH.pack_into(self._map, 0, _EPOCH.unpack_from(self._map)[0] + 1)

    def _map_at_least(self, size: int) -> mmap.mmap:
        with self.lock:
            # Write zeros, not a sparse file, so that a full disk fails here and not as SIGBUS during a call.
            if (present := os.fstat(self._descriptor).st_size) < size:
                os.pwrite(self._descriptor, bytes(size - present), present)
            return mmap.mmap(self._descriptor, 0)
