"""Keep a server's private copy of some files in step with their originals, without losing what the server wrote.

The server can write to the copy while this code runs outside the sandbox. So the copy is reached only through folder
descriptors, and no link in it is ever followed.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from filelock import FileLock
from msgspec import json

from toolvet.core.files import write_atomically
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES

FileVersion = tuple[int, int]
"""A file's modification time in nanoseconds, and its size."""


class PrivateCopy:
    """A folder that a server writes to, with a record of the version at which each file was copied into it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = folder.with_name(f"{folder.name}.json")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def update(self, originals: Mapping[str, Path], *, is_code: bool = False) -> None:
        """Copy in the originals that are new or have changed. The keys are their paths within the copy.

        What the server changed or deleted stays so until the original changes. Then the newer of the two wins, and a
        server's version that loses is kept beside it. If `is_code`, scripts always equal their originals, and a script
        whose original is gone goes too unless the server has changed it.
        """
        with self._versions() as versions:
            for name, original in originals.items():
                is_script = is_code and original.suffix in SCRIPT_SUFFIXES
                with suppress(FileNotFoundError, NotADirectoryError):  # It is gone, or the server put a link there.
                    if (version := _version(original.lstat())) != versions.get(name) or is_script:
                        self._copy_in(name, original, versions.get(name), is_script)
                        versions[name] = version
            for name in versions.keys() - originals.keys() if is_code else ():
                self._remove_if_unchanged(name, versions.pop(name))

    def write_back(self, originals: Mapping[str, Path]) -> None:
        """Replace each original with the server's copy, if only the copy has changed."""
        with self._versions() as versions:
            for name, original in originals.items():
                with suppress(FileNotFoundError), self._parent_of(name) as (parent, leaf):
                    status = os.lstat(leaf, dir_fd=parent)
                    untouched = not original.exists() or _version(original.stat()) == versions.get(name)
                    if stat.S_ISREG(status.st_mode) and _version(status) != versions.get(name) and untouched:
                        _copy_out(parent, leaf, original)
                        versions[name] = _version(status)

    def add_link(self, name: str, target: Path) -> None:
        with suppress(FileExistsError, NotADirectoryError), self._parent_of(name) as (parent, leaf):
            os.symlink(target, leaf, dir_fd=parent)

    def _copy_in(self, name: str, original: Path, copied: FileVersion | None, always_wins: bool) -> None:
        status = original.lstat()
        with self._parent_of(name) as (parent, leaf):
            with suppress(FileNotFoundError):
                current = _version(os.lstat(leaf, dir_fd=parent))
                if current == _version(status) or (
                    current != copied and current > _version(status) and not always_wins
                ):
                    return
                if current != copied:
                    os.rename(leaf, f"{leaf}.replaced-{current[0]}", src_dir_fd=parent, dst_dir_fd=parent)
            temporary = f".toolvet-{os.urandom(4).hex()}"
            if stat.S_ISLNK(status.st_mode):
                os.symlink(original.readlink(), temporary, dir_fd=parent)
            else:
                flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(status.st_mode) & 0o777
                with (
                    original.open("rb") as source,
                    os.fdopen(os.open(temporary, flags, mode, dir_fd=parent), "wb") as copy,
                ):
                    shutil.copyfileobj(source, copy)
            os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=parent, follow_symlinks=False)
            os.rename(temporary, leaf, src_dir_fd=parent, dst_dir_fd=parent)

    def _remove_if_unchanged(self, name: str, copied: FileVersion) -> None:
        """Remove a script whose original is gone. Other files stay, since one may be the only copy of old data."""
        with suppress(FileNotFoundError, NotADirectoryError), self._parent_of(name) as (parent, leaf):
            if leaf.endswith(SCRIPT_SUFFIXES) and _version(os.lstat(leaf, dir_fd=parent)) == copied:
                os.unlink(leaf, dir_fd=parent)

    @contextmanager
    def _versions(self) -> Iterator[dict[str, FileVersion]]:
        with FileLock(self.folder.with_name(f"{self.folder.name}.lock")):
            stored = self._record.read_bytes() if self._record.exists() else b"{}"
            versions = json.decode(stored, type=dict[str, FileVersion])
            yield versions
            if (encoded := json.encode(versions)) != stored:
                write_atomically(self._record, encoded, private=True)

    @contextmanager
    def _parent_of(self, name: str) -> Iterator[tuple[int, str]]:
        """Open the folder of a file in the copy, creating it if need be. Raises `NotADirectoryError` at a link."""
        *folders, leaf = PurePath(name).parts
        with ExitStack() as opened:
            opened.callback(os.close, parent := os.open(self.folder, os.O_DIRECTORY))
            for folder in folders:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=parent)
                opened.callback(os.close, parent := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent))
            yield parent, leaf


def _copy_out(parent: int, leaf: str, original: Path) -> None:
    with os.fdopen(os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as copy:
        status = os.fstat(copy.fileno())
        is_private = original.exists() and not original.stat().st_mode & 0o077
        write_atomically(original, copy.read(), private=is_private)
    os.utime(original, ns=(status.st_atime_ns, status.st_mtime_ns))


def _version(status: os.stat_result) -> FileVersion:
    return status.st_mtime_ns, status.st_size
