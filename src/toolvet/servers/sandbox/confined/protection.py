"""Decide which files in a confined server's folders are hidden or read-only, and notice when that stops holding.

Each such file is protected by a mount. Linux drops that mount when a program outside saves the file by renaming another
over it, as editors do. `ProtectionWatch` notices that, so that the server can be started afresh.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec import json

from toolvet.core.files import write_atomically
from toolvet.core.places import is_private_name
from toolvet.servers.sandbox.confined import git

# A program that can write to these can make the user's own tools run its code outside the sandbox.
CONTROL_NAMES = frozenset({".vscode", ".claude", ".cursor", ".husky", ".pre-commit-config.yaml"})


def split_private_files(private: Iterable[Path], record: Path | None) -> tuple[list[Path], list[Path]]:
    """Return the private files that are shown because git tracks them, and the files and folders that stay hidden.

    A server can write to git's index, and so could make a secret look tracked. So `record` keeps the files that were
    tracked at the server's first start. Any other is shown only once git holds its very content.
    """
    private = list(private)
    tracked = {file for path in private for file in git.tracked_files(path)}
    known = json.decode(record.read_bytes(), type=set[str]) if record and record.exists() else None
    shown = [file for file in tracked if known is None or file.as_uri() in known or git.is_stored_in_git(file)]
    if record and (all_shown := {*(known or ()), *(file.as_uri() for file in shown)}) != known:
        write_atomically(record, json.encode(all_shown), private=True)
    return shown, [hidden for path in private for hidden in _hidden_parts(path, shown)]


def _hidden_parts(path: Path, shown: Collection[Path]) -> Iterator[Path]:
    if path in shown or path.is_symlink():
        return
    if any(file.is_relative_to(path) for file in shown):
        for child in path.iterdir():
            yield from _hidden_parts(child, shown)
    else:
        yield path


class ProtectionWatch:
    """Notices that a protected path was replaced or created, or that a folder has gained a file to protect."""

    def __init__(self) -> None:
        self._descriptors = ExitStack()
        self._inodes: dict[Path, int | None] = {}
        self._folders: dict[Path, tuple[int, set[str]]] = {}
        self._hook_folders: set[Path] = set()
        self._indexes: dict[Path, tuple[int, list[Path]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._descriptors.close()

    def watch_paths(self, paths: Iterable[Path]) -> None:
        """Watch paths, which need not exist. Each is held open, so that no new file can get its inode's number."""
        for path in set(paths) - self._inodes.keys():
            self._inodes[path] = None
            with suppress(FileNotFoundError, NotADirectoryError):
                self._descriptors.callback(os.close, descriptor := os.open(path, os.O_PATH | os.O_NOFOLLOW))
                self._inodes[path] = os.fstat(descriptor).st_ino

    def watch_folders(self, folders: Iterable[Path], *, for_hooks: bool = False) -> None:
        """Watch folders for new names that need protection, or for new hooks."""
        for folder in filter(Path.is_dir, folders):
            self._hook_folders.update([folder] * for_hooks)
            self._folders[folder] = folder.stat().st_mtime_ns, self._notable_names(folder)

    def watch_index(self, index: Path, hidden: Iterable[Path]) -> None:
        """Watch git's index for one of the `hidden` files, which must be shown once the user adds it."""
        self._indexes[index] = _modified_ns(index), list(hidden)

    def find_change(self) -> Path | None:
        """Return a path that the sandbox no longer treats as it should, or None if there is none."""
        for path, inode in self._inodes.items():
            if _inode_of(path) != inode:
                return path
        for folder, (changed, names) in self._folders.items():
            with suppress(OSError):
                # Making a hook executable does not change its folder's time.
                if (now := folder.stat().st_mtime_ns) != changed or folder in self._hook_folders:
                    if added := self._notable_names(folder) - names:
                        return folder / min(added)
                    self._folders[folder] = now, names
        for index, (changed, hidden) in self._indexes.items():
            if (now := _modified_ns(index)) != changed:
                if tracked := next(filter(git.is_stored_in_git, hidden), None):
                    return tracked
                self._indexes[index] = now, hidden
        return None

    def _notable_names(self, folder: Path) -> set[str]:
        if folder in self._hook_folders:
            return {hook.name for hook in git.active_hooks([folder])}
        names = (entry.name for entry in folder.iterdir())
        return {name for name in names if is_private_name(name) or name in CONTROL_NAMES or name == ".git"}


def _modified_ns(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _inode_of(path: Path) -> int | None:
    try:
        return path.lstat().st_ino
    except OSError:
        return None
