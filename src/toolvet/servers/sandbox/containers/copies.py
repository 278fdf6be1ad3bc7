"""Give an observed container throw-away copies of its volumes and of its working folder.

toolvet goes on to write among these copies and to mount parts of them, so no link in them may lead out.
"""

import os
import shutil
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.places import HOME, SAMPLE_WORKSPACE, TEMPORARY, absolute, path_under_root
from toolvet.servers.sandbox.containers.image import Container
from toolvet.servers.sandbox.copying import Copier
from toolvet.servers.sandbox.mounts import Mount
from toolvet.servers.sandbox.own_code import is_dependency_folder, is_small


class ContainerCopies:
    """Copies what a container may write to below `files`, at the paths that the container knows."""

    def __init__(
        self, container: Container, files: Path, limit_mb: int, sample: Path | None, shared: Path | None
    ) -> None:
        """A volume of the `sample` workspace is left empty, and one of the `shared` workspace is the real folder."""
        self.writable: list[Path] = []
        self.mounts: list[Mount] = []
        self.skipped: list[Path] = []
        self._files, self._limit_mb = files, limit_mb
        if (folder := container.own_folder) and is_small(container.image.locate(folder)):
            self._copy_from_image(container, folder)
        for source, target, is_read_only in container.volumes:
            if source is None:
                self._copy_from_image(container, target)
            elif shared and source.is_relative_to(shared):
                self.mounts.append(Mount("read" if is_read_only else "write", target, source))
            else:
                self._copy_volume(source, target, is_read_only, is_sample=source == sample)
        for folder in (HOME, SAMPLE_WORKSPACE, *TEMPORARY):  # The sandbox has its own, whatever a copy holds there.
            if (copy := path_under_root(files, folder)).is_symlink():
                copy.unlink()

    def _copy_from_image(self, container: Container, folder: Path) -> None:
        source, copy = container.image.locate(folder), self._clear(folder)
        inner = [path for path in source.glob("*") if not path.is_symlink() and is_dependency_folder(path)]
        self.mounts += [Mount("read", folder / path.name, path) for path in inner]
        self.writable.append(folder)
        if source.is_dir():
            # The image's own files are no secrets of the user's, so none is left out.
            shutil.copytree(
                source,
                copy,
                symlinks=True,
                ignore=lambda parent, _: [path.name for path in inner if str(path.parent) == parent],
            )
            self._keep_links_inside(copy)

    def _copy_volume(self, source: Path, target: Path, is_read_only: bool, is_sample: bool) -> None:
        copy = self._clear(target)
        if is_sample:
            copy.mkdir()
        elif not source.exists():
            raise UsageError(f"the volume {source} does not exist. Create it, or correct the server's `args`.")
        else:
            copier = Copier(self._files.with_name("volume"), self._limit_mb, ())
            copier.copy_data(source)
            path_under_root(copier.root, source).rename(copy)
            self._keep_links_inside(copy)
            self.skipped += copier.skipped
        if is_read_only:
            self.mounts.append(Mount("read", target, copy))
        else:
            self.writable.append(target)

    def _clear(self, path: Path) -> Path:
        """Make room for the copy of `path`, which hides what an outer copy has there."""
        if any(path_under_root(self._files, folder).is_symlink() for folder in path.parents):
            raise UsageError(f"the volume at {path} lies behind a link. Name the path to which that link leads.")
        copy = path_under_root(self._files, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(copy, ignore_errors=True)
        copy.unlink(missing_ok=True)
        return copy

    def _keep_links_inside(self, copy: Path) -> None:
        """Make the links relative. Each then leads to the same place in the container, and here stays below `files`."""
        for parent, folders, names in os.walk(copy):
            seen = "/" / Path(parent).relative_to(self._files)
            for link in filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *names))):
                if (target := link.readlink()).is_absolute() or ".." in target.parts:
                    link.unlink()
                    link.symlink_to(os.path.relpath(absolute(target, seen), seen))
