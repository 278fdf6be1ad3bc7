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

from toolvet.sandbox.decoys import Decoys
from toolvet.sandbox.sensors.strace_lines import as_text
from toolvet.text import clip
from toolvet.trace.sensor_events import FileChanged, SensorFailed, Zone

MOST_ENTRIES = 100_000
DEEPEST = 100
LARGEST_KEPT = 16 * 2**20
ALL_KEPT = 256 * 2**20
LARGEST_DIFFED = 64 * 2**10
_CLOCK_TICK_NS = 20_000_000
Kind = Literal["file", "folder", "link", "special"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_NOT_FOLLOWING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@dataclass(slots=True)
class _Entry:
    kind: Kind
    mode: int
    size: int
    signature: tuple[int, ...] | None
    """Inode, mode, size and times. None if the file changed so recently that it could change again at equal times."""
    original: str | None = None
    """The path of the file's copy in the template, while the file is unchanged."""
    content: bytes | None = None
    hash: str | None = None

    def read(self) -> bytes | None:
        if self.original and self.kind == "file" and self.size <= LARGEST_KEPT:
            return Path(self.original).read_bytes()
        return self.content

    def digest(self) -> str | None:
        if self.original and self.hash is None and self.kind == "file":
            with Path(self.original).open("rb") as file:
                self.hash = hashlib.file_digest(file, "sha256").hexdigest()
        return self.hash


class Snapshots:
    """Keeps the last two snapshots of a sandbox's writable files, and reports how they differ."""

    def __init__(self, root: Path, template: Path, zone: Callable[[str], Zone], decoys: Decoys) -> None:
        self.alive = True
        self.opened: set[int] = set()
        """The inodes that the last snapshot read."""
        self._root, self._template, self._zone, self._decoys = root, template, zone, decoys
        self._now: dict[str, _Entry] = {}
        self._problem: str | None = None
        self._before = self._now = dict(self._walk(None))

    def take(self, writable: Collection[str]) -> list[FileChanged | SensorFailed]:
        """Take a snapshot, and return the changes since the previous one.

        The `writable` files are read even if their times are unchanged, because a write through `mmap` changes no time.
        """
        self.opened, self._problem, self.alive = set(), None, self._root.is_dir()
        if not self.alive:
            return []
        self._before, self._now = self._now, dict(self._walk(writable))
        paths = [path for path in {**self._before, **self._now} if self._before.get(path) is not self._now.get(path)]
        changes = [change for path in sorted(paths) if (change := self._change(path))]
        return [*changes, SensorFailed(sensor="snapshots", detail=self._problem)] if self._problem else [*changes]

    def kinds(self) -> dict[str, Kind]:
        return {path: entry.kind for path, entry in self._now.items() if as_text(path) == path}

    def read(self, path: str) -> bytes | None:
        return self._now[path].read() if path in self._now else None

    def read_before(self, path: str) -> bytes | None:
        return self._before[path].read() if path in self._before else None

    def _walk(self, writable: Collection[str] | None) -> Iterator[tuple[str, _Entry]]:
        self._room = ALL_KEPT - sum(len(entry.content or b"") for entry in self._now.values())
        self._entries_left = MOST_ENTRIES
        yield from self._walk_folder(str(self._root), None, "", writable)

    def _walk_folder(
        self, name: str, above: int | None, path: str, writable: Collection[str] | None
    ) -> Iterator[tuple[str, _Entry]]:
        if self._entries_left < 0 or path.count("/") > DEEPEST:
            self._problem = f"more than {MOST_ENTRIES:,} files, or more than {DEEPEST} levels of folders"
            return
        if (folder := self._open(name, above, path, os.O_DIRECTORY)) is None:
            return
        try:
            for child in os.listdir(folder):  # noqa: PTH208 (by descriptor)
                self._entries_left -= 1
                below = f"{path}/{child}"
                with suppress(FileNotFoundError):
                    entry = self._entry(child, folder, below, writable)
                    yield below, entry
                    if entry.kind == "folder":
                        yield from self._walk_folder(child, folder, below, writable)
        except OSError as error:
            self._problem = f"cannot read {path}: {error.strerror}"
        finally:
            os.close(folder)

    def _entry(self, name: str, folder: int, path: str, writable: Collection[str] | None) -> _Entry:
        status = os.lstat(name, dir_fd=folder)
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        times = (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if kind != "folder" else ()
        signature = (status.st_ino, status.st_mode, *times)
        known = self._now.get(path)
        if known and known.signature == signature and path not in (writable or ()):
            return known
        entry = _Entry(kind, stat.S_IMODE(status.st_mode), status.st_size, signature)
        if kind == "link":
            entry.hash = hashlib.sha256(os.fsencode(os.readlink(name, dir_fd=folder))).hexdigest()
        elif kind == "file" and writable is None:
            entry.original = f"{self._template}{path}"
        elif kind == "file":
            self._fill(entry, name, folder, path)
            entry.signature = signature if time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS else None
        return entry

    def _fill(self, entry: _Entry, name: str, folder: int, path: str) -> None:
        if (descriptor := self._open(name, folder, path)) is None:
            raise FileNotFoundError
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise FileNotFoundError
        self.opened.add(status.st_ino)
        with os.fdopen(descriptor, "rb") as file:
            if entry.size <= min(LARGEST_KEPT, self._room):
                entry.content = file.read(LARGEST_KEPT)
                entry.size, entry.hash = len(entry.content), hashlib.sha256(entry.content).hexdigest()
                self._room -= entry.size
            else:
                entry.hash = hashlib.file_digest(file, "sha256").hexdigest()

    def _open(self, name: str, folder: int | None, path: str, flags: int = 0) -> int | None:
        try:
            return os.open(name, _NOT_FOLLOWING | flags, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._problem = f"cannot read {path}: {error.strerror}"
            return None

    def _change(self, path: str) -> FileChanged | None:
        old, new = self._before.get(path), self._now.get(path)
        if old and new and (old.kind, old.digest()) == (new.kind, new.digest()):
            same = old.mode == new.mode
            return (
                None if same else FileChanged(change="mode", path=as_text(path), zone=self._zone(path), kind=new.kind)
            )
        before, after = (entry.read() or b"" if entry else b"" for entry in (old, new))
        either = new or old
        assert either
        diff, lines_removed = _diff(before, after) if either.kind == "file" else (None, None)
        return FileChanged(
            change="modified" if old and new else "created" if new else "deleted",
            path=as_text(path),
            zone=self._zone(path),
            kind=either.kind,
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
    if max(len(before), len(after)) > LARGEST_DIFFED or b"\0" in before or b"\0" in after:
        return None, None
    old, new = (content.decode(errors="replace").splitlines() for content in (before, after))
    lines = list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]
    return "\n".join(clip(line, 200) for line in lines[:30]) or None, sum(line.startswith("-") for line in lines)
