"""Copy the user's files for a sandbox, leaving out files that hold secrets, and sockets, pipes and devices."""

import os
import shutil
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from toolvet.errors import UsageError
from toolvet.files import state_folder
from toolvet.places import is_private, mirrored

MOST_FILES = 50_000
MOST_SOURCE_FILES = 3_000
LARGEST_SOURCE_FILE = 8 * 2**20


@dataclass
class Copier:
    """Copies files to the same paths below `root`, up to a total size of `limit_mb`."""

    root: Path
    room_mb: int
    mounted: Collection[Path]
    """Folders that are mounted separately. Only their empty mount points are created."""
    left_out: list[Path] = field(default_factory=list)
    _used: int = 0

    def data(self, path: Path) -> None:
        """Copy a data file or folder in full. Raises `UsageError` if that is not possible."""
        if not self._copy(path, MOST_FILES, sources=False):
            raise UsageError(
                f"{path} holds more than the limit of {MOST_FILES:,} files. Give the sandbox a smaller folder."
            )

    def sources(self, path: Path) -> bool:
        """Copy source files, the shallowest first. Return False if there were too many to copy them all."""
        return self._copy(path, MOST_SOURCE_FILES, sources=True)

    def _copy(self, top: Path, most: int, sources: bool) -> bool:
        mirrored(self.root, top).parent.mkdir(parents=True, exist_ok=True)
        waiting, state = deque([top]), state_folder().resolve()
        for _ in range(most):
            if not waiting:
                break
            path = waiting.popleft()
            if sources and path != top and (path.name.startswith(".") or path.name == "__pycache__"):
                continue
            if path != top and (is_private(path.name) or path == state or self.root.is_relative_to(path)):
                self.left_out += [path] * (not sources and "toolvet" not in path.name)
                continue
            try:
                waiting += self._copy_one(path, follow=path == top, sources=sources)
            except OSError as error:
                if not sources:
                    raise UsageError(f"cannot copy {path} for the sandbox: {error.strerror}") from None
        return not waiting

    def _copy_one(self, path: Path, follow: bool, sources: bool) -> list[Path]:
        """Copy one file, link or folder without its children, and return the children that are still to be copied."""
        copy = mirrored(self.root, path)
        if path.is_dir() and (follow or not path.is_symlink() or path in self.mounted):
            copy.mkdir(exist_ok=True)
            return [] if path in self.mounted else sorted(path.iterdir())
        if os.path.lexists(copy):
            return []
        if path.is_symlink() and not follow:
            copy.symlink_to(path.readlink())
        elif path.is_file() and not (sources and not follow and path.stat().st_size > LARGEST_SOURCE_FILE):
            self._used += path.stat().st_size
            if self._used > self.room_mb * 2**20:
                raise UsageError(
                    f"with {path}, the sandbox's copy is larger than its limit of {self.room_mb} MiB. "
                    "Give it a smaller folder, or raise sandbox.limits.disk_mb."
                )
            shutil.copy2(path, copy)
        return []
