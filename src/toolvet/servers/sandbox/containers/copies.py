"""Give an observed container throw-away copies of its volumes and of its working folder."""

import shutil
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.places import path_under_root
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

    def _copy_from_image(self, container: Container, folder: Path) -> None:
        source = container.image.locate(folder)
        inner = [path for path in source.glob("*") if not path.is_symlink() and is_dependency_folder(path)]
        self.mounts += [Mount("read", folder / path.name, path) for path in inner]
        self.writable.append(folder)
        if source.is_dir():
            # The image's own files are no secrets of the user's, so none is left out.
            shutil.copytree(
                source,
                self._clear(folder),
                symlinks=True,
                ignore=lambda parent, _: [path.name for path in inner if str(path.parent) == parent],
            )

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
            self.skipped += copier.skipped
        if is_read_only:
            self.mounts.append(Mount("read", target, copy))
        else:
            self.writable.append(target)

    def _clear(self, path: Path) -> Path:
        """Make room for the copy of `path`, which hides what an outer copy has there."""
        copy = path_under_root(self._files, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(copy, ignore_errors=True)
        copy.unlink(missing_ok=True)
        return copy
