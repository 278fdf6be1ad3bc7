"""Fingerprint everything in a workspace, so that `only_changed` can tell what the agent changed.

An SQLite file is fingerprinted row by row, under names such as `cases.db:cases:42`, because most tasks are meant to
change one row of it.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from hashlib import file_digest, sha256
from pathlib import Path

_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")

WorkspaceSnapshot = dict[str, str]


def take_snapshot(workspace: Path) -> WorkspaceSnapshot:
    return {
        f"{path.relative_to(workspace)}{part}": fingerprint
        for path in workspace.rglob("*")
        for part, fingerprint in _fingerprints(path)
    }


def diff_snapshots(before: WorkspaceSnapshot, after: WorkspaceSnapshot) -> dict[str, str]:
    return {
        name: "created" if name not in before else "deleted" if name not in after else "modified"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }


def open_read_only(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    database.text_factory = lambda data: data.decode(errors="replace")
    return database


def _fingerprints(path: Path) -> list[tuple[str, str]]:
    if path.is_symlink():
        return [("", f"link to {path.readlink()}")]
    if not path.is_file() or _is_side_file(path):
        return []
    mode = oct(path.stat().st_mode)
    if not os.access(path, os.R_OK):
        return [("", mode)]
    with path.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
            try:
                return [("", mode), *_row_fingerprints(path)]
            except sqlite3.Error:
                pass  # A damaged database is compared as a plain file.
        file.seek(0)
        return [("", mode + file_digest(file, "sha256").hexdigest())]


def _is_side_file(path: Path) -> bool:
    return path.name.endswith(_SQLITE_SIDE_FILES) and Path(str(path).rpartition("-")[0]).is_file()


def _row_fingerprints(path: Path) -> Iterator[tuple[str, str]]:
    with closing(open_read_only(path)) as database:
        for kind, name, definition in database.execute(
            r"SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\'"
        ).fetchall():
            yield f":{name}", definition
            if kind == "table":
                keys = database.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name]).fetchall()
                columns = [_quote_identifier(key) for (key,) in keys] or ["rowid"]
                for row in database.execute(f"SELECT {', '.join(columns)}, * FROM {_quote_identifier(name)}"):
                    key = ",".join(map(str, row[: len(columns)]))
                    yield f":{name}:{key}", sha256(repr(row).encode()).hexdigest()


def _quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
