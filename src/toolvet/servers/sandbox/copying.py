"""Copy the user's files for a sandbox, leaving out files that hold secrets, and sockets, pipes and devices."""

import os
import shutil
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder
from toolvet.core.places import is_private_name, path_under_root

MAX_FILES = 50_000
MAX_SOURCE_FILES = 3_000
MAX_SOURCE_FILE_BYTES = 8 * 2**20


@dataclass
class Copier:
    """Copies files to the same paths below `root`, up to a total size of `limit_mb`."""

    root: Path
    limit_mb: int
    mounted: Collection[Path]
    """Folders that are mounted separately. Only their empty mount points are created."""
    skipped: list[Path] = field(default_factory=list)
    _used_bytes: int = 0

    def copy_data(self, path: Path) -> None:
        """Copy a data file or folder in full. Raises `UsageError` if that is not possible."""
        if not self._copy(path, MAX_FILES, is_source=False):
            raise UsageError(
                f"{path} holds more than the limit of {MAX_FILES:,} files. Give the sandbox a smaller folder."
            )

    def copy_sources(self, path: Path) -> bool:
        """Copy source files, the shallowest first. Return False if there were too many to copy them all."""
        return self._copy(path, MAX_SOURCE_FILES, is_source=True)

    def _copy(self, top: Path, max_files: int, is_source: bool) -> bool:
        path_under_root(self.root, top).parent.mkdir(parents=True, exist_ok=True)
        queue, state = deque([top]), state_folder().resolve()
        for _ in range(max_files):
            if not queue:
                break
            path = queue.popleft()
            if is_source and path != top and (path.name.startswith(".") or path.name == "__pycache__"):
                continue
            if path != top and (is_private_name(path.name) or path == state or self.root.is_relative_to(path)):
                self.skipped += [path] * (not is_source and "toolvet" not in path.name)
                continue
            try:
                queue += self._copy_one(path, follow=path == top, is_source=is_source)
            except OSError as error:
                if not is_source:
                    raise UsageError(f"cannot copy {path} for the sandbox: {error.strerror}") from None
        return not queue

    def _copy_one(self, path: Path, follow: bool, is_source: bool) -> list[Path]:
        """Copy one file, link or folder without its children, and return the children that are still to be copied."""
        copy = path_under_root(self.root, path)
        if path.is_dir() and (follow or not path.is_symlink() or path in self.mounted):
            copy.mkdir(exist_ok=True)
            return [] if path in self.mounted else sorted(path.iterdir())
        if os.path.lexists(copy):
            return []
        if path.is_symlink() and not follow:
            copy.symlink_to(path.readlink())
        elif path.is_file() and not (is_source and not follow and path.stat().st_size > MAX_SOURCE_FILE_BYTES):
            self._used_bytes += path.stat().st_size
            if self._used_bytes > self.limit_mb * 2**20:
                raise UsageError(
                    f"with {path}, the sandbox's copy is larger than its limit of {self.limit_mb} MiB. "
                    "Give it a smaller folder, or raise sandbox.limits.disk_mb."
                )
            shutil.copy2(path, copy)
        return []
