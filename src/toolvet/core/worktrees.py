"""Find out which git repository a folder is a checkout of. Git's files are read, and git is not run."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAX_POINTER_BYTES = 8192


class Checkout(NamedTuple):
    top: Path
    repository: Path
    """The folder that all of the repository's worktrees share, which is usually the main checkout's `.git`."""

    @property
    def is_linked(self) -> bool:
        """Whether `git worktree add` made it."""
        return self.repository != self.top / ".git"

    @property
    def main_top(self) -> Path | None:
        """The main checkout, or None if the repository is bare."""
        return self.repository.parent if self.repository.name == ".git" else None


def find_checkout(folder: Path) -> Checkout | None:
    """Return the checkout in which a resolved folder lies.

    Anyone can write a `.git` file that points at the user's repository. It counts only if the repository points back.
    """
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if top is None or (top / ".git").is_symlink():
        return None
    if (top / ".git").is_dir():
        return Checkout(top, top / ".git")
    with suppress(OSError, ValueError, RuntimeError):
        record = (top / _read_pointer(top / ".git").removeprefix("gitdir: ")).resolve()
        back = record / _read_pointer(record / "gitdir")
        if record.parent.name == "worktrees" and back.parent.resolve() / back.name == top / ".git":
            return Checkout(top, record.parent.parent)
    return None


def _read_pointer(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        raise ValueError("git did not write this")
    return os.fsdecode(path.read_bytes()).rstrip("\r\n")


def in_main_checkout(path: Path) -> Path:
    """Return the place that a worktree's file or folder has in the main checkout. Any other path stays as it is."""
    folder, name = (path.resolve(), "") if path.is_dir() else (path.parent.resolve(), path.name)
    if (checkout := find_checkout(folder)) and checkout.is_linked and checkout.main_top:
        return checkout.main_top / folder.relative_to(checkout.top) / name
    return path
