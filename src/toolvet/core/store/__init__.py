"""Open SQLite databases that several processes share and that later versions of toolvet can still read.

A file's format version is the number of migrations applied to it, kept in SQLite's `user_version`.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from toolvet.core.errors import UsageError

BUSY_TIMEOUT_S = 30.0
PAGE_BYTES = 1024
"""The page size of a new file. Each commit copies and checksums whole pages, and most commits change a few bytes."""
_MAX_IDLE_LOG_BYTES = 2**22


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open or create a private database, and apply the migrations that it lacks.

    Each migration is an SQL script. Add new ones at the end, and never change an old one.

    Every statement commits by itself, unless it runs inside `transaction`. A commit always survives the death of the
    process, and survives a power cut if it was `durable`. The caller closes the connection.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only a new file is opened here: closing a descriptor would drop the locks that this process holds on it.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise UsageError(f"cannot open {path}: {getattr(error, 'strerror', error)}") from None
    try:
        _prepare(database, path, migrations)
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def transaction(database: sqlite3.Connection, *, durable: bool = False) -> Iterator[None]:
    """Hold the write lock from the first read to the commit, so that no other process changes what was read."""
    if database.in_transaction:
        yield
        return
    if durable:
        database.execute("PRAGMA synchronous = FULL")
    try:
        database.execute("BEGIN IMMEDIATE")
        with database:
            yield
    finally:
        if durable:
            database.execute("PRAGMA synchronous = NORMAL")


def _prepare(database: sqlite3.Connection, path: Path, migrations: Sequence[str]) -> None:
    try:
        version = _format_version(database)
        if version > len(migrations):
            raise UsageError(f"{path} has format {version}, and this toolvet reads {len(migrations)}. Upgrade toolvet.")
        _use_write_ahead_log(database, is_new=version == 0)
        database.execute(f"PRAGMA journal_size_limit = {_MAX_IDLE_LOG_BYTES}")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA foreign_keys = ON")
        if version < len(migrations):
            _migrate(database, migrations)
    except sqlite3.OperationalError as error:
        raise UsageError(f"cannot use {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise UsageError(f"{path} is damaged ({error}). Restore it, or move it away to start afresh.") from None


def _format_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _use_write_ahead_log(database: sqlite3.Connection, is_new: bool) -> None:
    """Switch to WAL mode, retrying while the file is busy. SQLite's busy timeout does not cover this lock."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            if is_new:  # Only an empty file can be given its page size, and told to shrink when rows are deleted.
                database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
                database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _migrate(database: sqlite3.Connection, migrations: Sequence[str]) -> None:
    with transaction(database):
        # Read again under the lock: another process may have got here first.
        for number in range(_format_version(database), len(migrations)):
            for statement in _split_statements(migrations[number]):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {number + 1}")


def _split_statements(script: str) -> Iterator[str]:
    """Split a script into statements. `executescript` would commit first, and so release the write lock."""
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
