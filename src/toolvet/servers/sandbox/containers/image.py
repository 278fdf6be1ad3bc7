"""An unpacked image, and how it becomes the root folder of a sandbox."""

import errno
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.core.errors import UsageError
from toolvet.core.places import SYSTEM_PROGRAMS, TEMPORARY, absolute, is_system, path_under_root
from toolvet.servers.sandbox.containers.command import ContainerRequest, Volume
from toolvet.servers.sandbox.mounts import Mount
from toolvet.servers.sandbox.runtime import shebang_programs

_KERNEL_FOLDERS = (Path("/proc"), Path("/dev"), Path("/sys"))
_MAX_LINKS = 40


class Image(NamedTuple):
    root: Path
    digest: str
    source: str | None
    """The reference under which a registry offers it, if that is known."""
    settings: dict[str, Any]
    """The `config` of its configuration, with keys such as `Entrypoint`."""

    def resolve(self, path: Path) -> Path:
        """Follow the links in a path as they lead inside the image, never on this machine."""
        done, pending, links = Path("/"), list(path.parts[1:]), 0
        while pending:
            step = absolute(pending.pop(0), done)
            if not (file := path_under_root(self.root, step)).is_symlink():
                done = step
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
            else:
                pending[:0] = file.readlink().parts
        return done

    def locate(self, path: Path) -> Path:
        """Return where a path of the image is on this machine."""
        return path_under_root(self.root, self.resolve(path))


class Container:
    """An image together with the command's options, which override the image's settings as they do in an engine."""

    def __init__(self, request: ContainerRequest, image: Image) -> None:
        self.image, settings = image, image.settings
        self.env = {name: value for name, _, value in (text.partition("=") for text in settings.get("Env") or ())}
        self.env.pop("HOME", None)  # The sandbox's home holds the decoys, and later the server's own data.
        self.path_variable = (self.env | request.env).get("PATH") or os.pathsep.join(map(str, SYSTEM_PROGRAMS))
        self.workdir = image.resolve(Path("/", request.workdir or settings.get("WorkingDir") or ""))
        if request.entrypoint is None:
            self.argv = [*(settings.get("Entrypoint") or ()), *(request.arguments or settings.get("Cmd") or ())]
        else:
            self.argv = [*filter(None, [request.entrypoint]), *request.arguments]
        if not self.argv:
            raise UsageError("the server's image has no entry point, and its command names no program.")
        volumes = [*(Volume(None, Path("/", name)) for name in settings.get("Volumes") or ()), *request.volumes]
        resolved = [volume._replace(target=image.resolve(volume.target)) for volume in volumes]
        by_target = {each.target: each for each in resolved if each.source or each.target not in TEMPORARY}
        self.volumes = sorted(by_target.values(), key=lambda volume: volume.target)
        if self.find_program(self.argv[0]) is None:
            raise OSError(f"its image holds no program {self.argv[0]}")

    @property
    def own_folder(self) -> Path | None:
        """The working folder, if the server gets a copy of it to write to. The rest of the image is read-only."""
        is_taken = any(map(self.workdir.is_relative_to, [*TEMPORARY, *(volume.target for volume in self.volumes)]))
        is_shared = self.workdir == Path("/") or (is_system(self.workdir) and len(self.workdir.parts) < 4)
        return None if is_taken or is_shared else self.workdir

    def find_program(self, name: str) -> Path | None:
        folders = [self.workdir] if "/" in name else map(Path, self.path_variable.split(os.pathsep))
        paths = (absolute(name, self.workdir / folder) for folder in folders)
        return next((path for path in paths if self.locate(path).is_file()), None)

    def locate(self, path: Path) -> Path:
        """Return where a path of the container is on this machine."""
        path = self.image.resolve(path)
        for volume in reversed(self.volumes):
            if volume.source and path.is_relative_to(volume.target):
                return volume.source / path.relative_to(volume.target)
        return self.image.locate(path)

    def programs(self, names: Sequence[str]) -> set[Path]:
        """Return these programs and their interpreters, each as it is named and as the file that it leads to."""
        found: set[Path] = set()
        pending = list(names)
        while pending:
            if (program := self.find_program(pending.pop())) and program not in found:
                found |= {program, self.image.resolve(program)}
                pending += shebang_programs(self.locate(program))
        return found

    def root_mounts(self, others: Sequence[Mount], reserved: Sequence[Path] = ()) -> list[Mount]:
        """Return the mounts of the image, and then those of `others` that show nothing of this machine's system.

        The image leaves room for them and for the `reserved` paths, where something is mounted later.
        """
        kept = [
            mount._replace(path=self.image.resolve(mount.path.parent) / mount.path.name)
            for mount in others
            if not (is_system(mount.path) and (mount.kind == "link" or mount.source == mount.path))
        ]
        taken = {*_KERNEL_FOLDERS, *reserved, *(mount.path for mount in kept)}
        parents = {parent for path in taken for parent in path.parents}
        return [*self._mounts_below(Path("/"), taken, parents), *kept]

    def _mounts_below(self, folder: Path, taken: set[Path], parents: set[Path]) -> Iterator[Mount]:
        """Mount a folder's entries one by one, because a folder that is read-only can take no new mount point."""
        for file in sorted(path_under_root(self.image.root, folder).iterdir()):
            if (path := folder / file.name) in taken or (path in parents and (file.is_symlink() or not file.is_dir())):
                continue
            if file.is_symlink():
                yield Mount("link", path, file.readlink())
            elif path in parents:
                yield from self._mounts_below(path, taken, parents)
            else:
                yield Mount("read", path, file)
