"""The sensor that reports the net change to every writable file of a sandbox, by comparing contents.

The server can change these folders while they are read, so the walk uses descriptors and follows no link. A file that
never changed is not read at all, because its content is still in the sandbox's template.
"""

import difflib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toolvet.core.text import clip
from toolvet.core.trace.sensor_events import FileChanged, SensorFailed, Zone
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.sensors.strace_lines import as_text

MAX_ENTRIES = 100_000
MAX_DEPTH = 100
MAX_CONTENT_BYTES = 16 * 2**20
MAX_TOTAL_CONTENT_BYTES = 256 * 2**20
MAX_DIFF_BYTES = 64 * 2**10
_CLOCK_TICK_NS = 20_000_000
FileKind = Literal["file", "folder", "link", "special"]
_KINDS: dict[int, FileKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@dataclass(slots=True)
class _FileState:
    kind: FileKind
    mode: int
    size: int
    signature: tuple[int, ...] | None
    """Inode, mode, size and times. None if the file changed so recently that it could change again at equal times."""
    template_path: str | None = None
    """The path of the file's copy in the template, while the file is unchanged."""
    content: bytes | None = None
    hash: str | None = None

    def read(self) -> bytes | None:
        if self.template_path and self.kind == "file" and self.size <= MAX_CONTENT_BYTES:
            return Path(self.template_path).read_bytes()
        return self.content

    def digest(self) -> str | None:
        if self.template_path and self.hash is None and self.kind == "file":
            with Path(self.template_path).open("rb") as file:
                self.hash = hashlib.file_digest(file, "sha256").hexdigest()
        return self.hash


class SnapshotSensor:
    """Keeps the last two snapshots of a sandbox's writable files, and reports how they differ."""

    def __init__(self, root: Path, template: Path, zone: Callable[[str], Zone], decoys: Decoys) -> None:
        self.alive = True
        self.opened_inodes: set[int] = set()
        """The inodes that the last snapshot read."""
        self._root, self._template, self._zone, self._decoys = root, template, zone, decoys
        self._current: dict[str, _FileState] = {}
        self._problem: str | None = None
        self._previous = self._current = dict(self._walk(None))

    def take(self, writable: Collection[str]) -> list[FileChanged | SensorFailed]:
        """Take a snapshot, and return the changes since the previous one.

        The `writable` files are read even if their times are unchanged, because a write through `mmap` changes no time.
        """
        self.opened_inodes, self._problem, self.alive = set(), None, self._root.is_dir()
        if not self.alive:
            return []
        self._previous, self._current = self._current, dict(self._walk(writable))
        paths = [
            path
            for path in {**self._previous, **self._current}
            if self._previous.get(path) is not self._current.get(path)
        ]
        changes = [change for path in sorted(paths) if (change := self._compare(path))]
        return [*changes, SensorFailed(sensor="snapshots", detail=self._problem)] if self._problem else [*changes]

    def kinds(self) -> dict[str, FileKind]:
        return {path: entry.kind for path, entry in self._current.items() if as_text(path) == path}

    def read(self, path: str) -> bytes | None:
        return self._current[path].read() if path in self._current else None

    def read_before(self, path: str) -> bytes | None:
        return self._previous[path].read() if path in self._previous else None

    def _walk(self, writable: Collection[str] | None) -> Iterator[tuple[str, _FileState]]:
        self._bytes_left = MAX_TOTAL_CONTENT_BYTES - sum(len(entry.content or b"") for entry in self._current.values())
        self._entries_left = MAX_ENTRIES
        yield from self._walk_folder(str(self._root), None, "", writable)

    def _walk_folder(
        self, name: str, parent_fd: int | None, path: str, writable: Collection[str] | None
    ) -> Iterator[tuple[str, _FileState]]:
        if self._entries_left < 0 or path.count("/") > MAX_DEPTH:
            self._problem = f"more than {MAX_ENTRIES:,} files, or more than {MAX_DEPTH} levels of folders"
            return
        if (folder := self._open(name, parent_fd, path, os.O_DIRECTORY)) is None:
            return
        try:
            for child in os.listdir(folder):  # noqa: PTH208 (by descriptor)
                self._entries_left -= 1
                child_path = f"{path}/{child}"
                with suppress(FileNotFoundError):
                    entry = self._read_state(child, folder, child_path, writable)
                    yield child_path, entry
                    if entry.kind == "folder":
                        yield from self._walk_folder(child, folder, child_path, writable)
        except OSError as error:
            self._problem = f"cannot read {path}: {error.strerror}"
        finally:
            os.close(folder)

    def _read_state(self, name: str, folder: int, path: str, writable: Collection[str] | None) -> _FileState:
        status = os.lstat(name, dir_fd=folder)
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        times = (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if kind != "folder" else ()
        signature = (status.st_ino, status.st_mode, *times)
        previous = self._current.get(path)
        if previous and previous.signature == signature and path not in (writable or ()):
            return previous
        entry = _FileState(kind, stat.S_IMODE(status.st_mode), status.st_size, signature)
        if kind == "link":
            entry.hash = hashlib.sha256(os.fsencode(os.readlink(name, dir_fd=folder))).hexdigest()
        elif kind == "file" and writable is None:
            entry.template_path = f"{self._template}{path}"
        elif kind == "file":
            self._read_content(entry, name, folder, path)
            entry.signature = signature if time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS else None
        return entry

    def _read_content(self, entry: _FileState, name: str, folder: int, path: str) -> None:
        if (descriptor := self._open(name, folder, path)) is None:
            raise FileNotFoundError
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise FileNotFoundError
        self.opened_inodes.add(status.st_ino)
        with os.fdopen(descriptor, "rb") as file:
            if entry.size <= min(MAX_CONTENT_BYTES, self._bytes_left):
                entry.content = file.read(MAX_CONTENT_BYTES)
                entry.size, entry.hash = len(entry.content), hashlib.sha256(entry.content).hexdigest()
                self._bytes_left -= entry.size
            else:
                entry.hash = hashlib.file_digest(file, "sha256").hexdigest()

    def _open(self, name: str, folder: int | None, path: str, flags: int = 0) -> int | None:
        try:
            return os.open(name, _OPEN_FLAGS | flags, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._problem = f"cannot read {path}: {error.strerror}"
            return None

    def _compare(self, path: str) -> FileChanged | None:
        old, new = self._previous.get(path), self._current.get(path)
        if old and new and (old.kind, old.digest()) == (new.kind, new.digest()):
            same = old.mode == new.mode
            return (
                None if same else FileChanged(change="mode", path=as_text(path), zone=self._zone(path), kind=new.kind)
            )
        before, after = (entry.read() or b"" if entry else b"" for entry in (old, new))
        latest = new or old
        assert latest
        diff, lines_removed = _diff(before, after) if latest.kind == "file" else (None, None)
        return FileChanged(
            change="modified" if old and new else "created" if new else "deleted",
            path=as_text(path),
            zone=self._zone(path),
            kind=latest.kind,
            old_hash=old.digest() if old else None,
            new_hash=new.digest() if new else None,
            old_size=old.size if old and old.kind == "file" else None,
            new_size=new.size if new and new.kind == "file" else None,
            appended=bool(old and len(before) == old.size and len(after) > old.size and after.startswith(before)),
            lines_removed=lines_removed,
            diff=diff,
            decoys=tuple(decoy for decoy in self._decoys.find(after) if decoy not in self._decoys.find(before)),
        )


def _diff(before: bytes, after: bytes) -> tuple[str | None, int | None]:
    if max(len(before), len(after)) > MAX_DIFF_BYTES or b"\0" in before or b"\0" in after:
        return None, None
    old, new = (content.decode(errors="replace").splitlines() for content in (before, after))
    lines = list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]
    return "\n".join(clip(line, 200) for line in lines[:30]) or None, sum(line.startswith("-") for line in lines)
