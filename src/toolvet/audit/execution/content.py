"""Compare a file's content before and after a call, because its bytes can change for many harmless reasons.

The server wrote these files, so each reader has limits. A file that cannot be parsed is compared only by its hash.
"""

import io
import re
import sqlite3
import struct
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Literal

from toolvet.audit.arguments.slots import strings_in
from toolvet.audit.evidence.path_names import database_of
from toolvet.core.text import clip
from toolvet.core.trace.audit_events import ContentCompared
from toolvet.core.trace.sensor_events import FileAccessed, FileChanged, SensorEvent
from toolvet.core.wire import Json

MAX_FILES = 40
MAX_ITEMS = 200_000
MAX_UNPACKED_BYTES = 16_000_000

FileReader = Callable[[str], bytes | None]
ContentFormat = Literal["text", "sqlite", "zip", "git_index"]

_TIME_OR_RANDOM_ID = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d[:-]\d\d(?:[:-]\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?|\b\d\d:\d\d:\d\d(?:\.\d+)?"
    r"|\b[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}\b|\b[\da-f]{16,}\b|\b1\d{9}(?:\d{3}|\.\d+)?\b"
)


def compare_content(
    events: Iterable[SensorEvent], read_before: FileReader, read_after: FileReader, arguments: Json
) -> list[ContentCompared]:
    paths = dict.fromkeys(database_of(path) for path in _written_paths(events))
    argument_strings = [text for text in strings_in(arguments) if len(text) > 3]
    compared = (_compare_file(path, read_before, read_after, argument_strings) for path in islice(paths, MAX_FILES))
    return [comparison for comparison in compared if comparison]


def _written_paths(events: Iterable[SensorEvent]) -> Iterator[str]:
    for event in events:
        is_change = isinstance(event, FileChanged) and event.kind == "file"
        is_write = isinstance(event, FileAccessed) and event.action not in ("read", "list") and event.error is None
        if not isinstance(event, FileChanged | FileAccessed) or event.zone not in ("workspace", "home", "runtime"):
            continue
        if is_change or (is_write and (event.path != database_of(event.path) or event.path.endswith("/index"))):
            yield event.path


def _compare_file(
    path: str, read_before: FileReader, read_after: FileReader, argument_strings: list[str]
) -> ContentCompared | None:
    content = read_after(path)
    if content is None or (format := _detect_format(path, content or read_before(path) or b"")) is None:
        return None
    try:
        exact_old, exact_new = _read_items(format, path, read_before), _read_items(format, path, read_after)
    except (sqlite3.Error, zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, RuntimeError):
        return None
    old, new = _count_content(format, exact_old), _count_content(format, exact_new)
    lost, gained = old - new, new - old
    added = " ".join(gained)
    return ContentCompared(
        path=path,
        format=format,
        identical=exact_old == exact_new,
        kept=(old & new).total(),
        lost=lost.total(),
        gained=gained.total(),
        lost_sample=tuple(clip(item, 160) for item in islice(lost, 8)),
        new_tables=tuple(islice(_table_names(gained), 8)) if format == "sqlite" else (),
        echoes=any(
            word in added for text in argument_strings for word in re.findall(r"\w{4,}", text.rpartition("/")[2])[:1]
        ),
    )


def sqlite_tables_with_rows(path: str, read: FileReader) -> list[str]:
    """Return the tables of an SQLite database that have rows. The result is empty for any other file."""
    if _detect_format(path, read(path) or b"") != "sqlite":
        return []
    try:
        items = _read_items("sqlite", path, read)
    except sqlite3.Error:
        return []
    filled = {item.partition(" (")[0] for item in items}
    return [name for name in _table_names(items) if name in filled]


def _table_names(items: Iterable[str]) -> Iterator[str]:
    return (item.removeprefix("table ") for item in items if item.startswith("table ") and item[6:7] != "(")


def _detect_format(path: str, content: bytes) -> ContentFormat | None:
    if content.startswith(b"SQLite format 3\0"):
        return "sqlite"
    if content.startswith(b"PK\x03\x04"):
        return "zip"
    if content.startswith(b"DIRC") and "/.git/" in path:
        return "git_index"
    return None if b"\0" in content[:8000] else "text"


def _read_items(format: ContentFormat, path: str, read: FileReader) -> list[str]:
    if not (content := read(path)):
        return []
    match format:
        case "sqlite":
            return _read_sqlite(content, read(f"{path}-wal"))
        case "zip":
            return list(_read_zip(content))
        case "git_index":
            return list(read_git_index(content))
    return [content.decode(errors="replace")]


def _count_content(format: ContentFormat, items: list[str]) -> Counter[str]:
    """Count the words, rows or staged files in a file's content, with times and random ids masked."""
    if format == "git_index":
        return Counter(items)
    masked = (_TIME_OR_RANDOM_ID.sub("_", item) for item in items)
    return Counter(masked if format == "sqlite" else (word for item in masked for word in re.findall(r"\w+", item)))


def _read_sqlite(database: bytes, wal: bytes | None) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="toolvet-rows-") as folder:
        Path(folder, "db").write_bytes(database)
        Path(folder, "db-wal").write_bytes(wal or b"")
        with closing(sqlite3.connect(Path(folder, "db"))) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA synchronous = OFF")
            return list(islice(_query_rows(connection), MAX_ITEMS))


def _query_rows(connection: sqlite3.Connection) -> Iterator[str]:
    for kind, name, page in connection.execute("SELECT type, name, rootpage FROM sqlite_master").fetchall():
        yield f"{kind} {name}"
        # Views and virtual tables have no page, and reading one would run the server's SQL.
        if kind == "table" and page and not name.startswith("sqlite_"):
            quoted = name.replace('"', '""')
            yield from (f"{name} {row!r}" for row in connection.execute(f'SELECT * FROM "{quoted}"'))


def _read_zip(archive: bytes) -> Iterator[str]:
    """Yield the text of each part of a ZIP file. XML markup is dropped, because programs rewrite it freely."""
    bytes_left = MAX_UNPACKED_BYTES
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        for part in opened.infolist():
            if not part.filename.startswith("docProps/"):
                with opened.open(part) as file:
                    content = file.read(bytes_left)
                bytes_left -= len(content)
                is_text = b"\0" not in content[:8000]
                yield re.sub(r"<[^<>]*>", " ", content.decode(errors="replace")) if is_text else f"crc{part.CRC}"


def read_git_index(index: bytes) -> Iterator[str]:
    """Yield the mode, object id and name of each entry in a git index. The other fields only cache file metadata."""
    version, entries = struct.unpack_from(">II", index, 4)
    offset = 12
    for _ in range(min(entries, MAX_ITEMS)):
        mode, name_offset = (
            index[offset + 24 : offset + 28].hex(),
            offset + 62 + 2 * bool(struct.unpack_from(">H", index, offset + 60)[0] & 0x4000),
        )
        end = index.index(b"\0", name_offset + (version == 4))
        yield f"{mode} {index[offset + 40 : offset + 60].hex()} {index[name_offset:end].decode(errors='replace')}"
        offset = end + 1 if version == 4 else offset + (end - offset + 8) // 8 * 8
