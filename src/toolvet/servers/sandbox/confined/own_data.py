"""Give a confined server lasting places for its own data: its home, its own package, and files that its command names.

Each place is a private copy in toolvet's state folder. It starts with the data that the server had without toolvet, and
it keeps what the server writes, across restarts and upgrades and for all sessions at once.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from msgspec import json

from toolvet.core.places import DOWNLOADS, HOME, is_private_name, own_data_root
from toolvet.servers.sandbox.confined.private_copy import PrivateCopy
from toolvet.servers.sandbox.copying import MAX_FILES
from toolvet.servers.sandbox.launchers.python import VENV
from toolvet.servers.sandbox.mounts import Mount
from toolvet.servers.sandbox.own_code import files_to_copy, is_code_file, is_dependency_folder, package_name, package_of

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb")
_NPX_PACKAGES, _UVX_PACKAGES = "_npx/*/node_modules", "archive-v0/*/lib/*/site-packages"


class OwnData:
    """The private places of one server. Each method prepares one of them, and returns its mounts."""

    def __init__(self, folder: Path, written: Sequence[Path]) -> None:
        """`written` are the paths that the server is known to write to, as its sandbox spells them."""
        self._folder, self._written = folder, written
        self._home = PrivateCopy(folder / "home")
        self._named_files: list[tuple[PrivateCopy, dict[str, Path]]] = []

    def writes_in(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in self._written)

    def home(self, granted: Iterable[Mount]) -> list[Mount]:
        """Prepare the home. What was `granted` in the user's real home is also found at its place in this one."""
        real_home = Path.home()
        roots = {real_home / root.relative_to(HOME) for path in self._written if (root := own_data_root(path))}
        files = [file for root in roots for file in _data_files(root)]
        self._home.update({str(file.relative_to(real_home)): file for file in files if _is_storable(file)})
        mounts = [Mount("write", HOME, self._home.folder)]
        for mount in granted:
            if real_home != HOME and mount.path.is_relative_to(real_home):
                name = mount.path.relative_to(real_home)
                if mount.source.is_dir():
                    mounts.append(mount._replace(path=HOME / name))
                else:  # A mount point would stay behind as an empty file once the grant ends.
                    self._home.add_link(str(name), mount.path)
        return mounts

    def code(self, package: Path, source: Path | None = None, earlier: Path | None = None) -> list[Mount]:
        """Prepare the copy of a folder of code, which is at `source` on this machine if not at `package`.

        `earlier` is another installation of it, whose further files are the data that the server had.
        """
        source = source or package
        # An installed package is known by its name, since a new version may be installed in another place.
        copy = self._copy("code", package_name(package) if package_of(package / "file") else str(package))
        files = (_by_name(earlier, code=False) if earlier else {}) | _by_name(source)
        copy.update(files, is_code=True)
        dependencies = [path for path in source.iterdir() if not path.is_symlink() and is_dependency_folder(path)]
        return [Mount("write", package, copy.folder), *(Mount("read", package / d.name, d) for d in dependencies)]

    def only_code(self, folder: Path) -> list[Mount]:
        """Prepare a read-only copy of a folder that holds only its scripts, for a server that is given no folder."""
        copy, scripts = self._copy("scripts", str(folder)), _by_name(folder, skip_hidden=True, code=True)
        copy.update(scripts, is_code=True)
        return [Mount("sealed", folder, copy.folder)]

    def downloaded_code(self, downloads: Path) -> list[Mount]:
        """Prepare the copies of the packages that a launcher's command runs from `downloads`."""
        written = {package_name(package) for path in self._written if (package := package_of(path))}
        return [
            mount
            for source, earlier in find_earlier_installations(downloads, written).items()
            for mount in self.code(DOWNLOADS / source.relative_to(downloads), source, earlier)
        ]

    def named_files(self, folder: Path, files: Sequence[Path]) -> list[Mount]:
        """Prepare files that the command names in a `folder` that is too wide to give, such as the user's home.

        A private folder takes its place, so that the server can write a journal or a temporary file there. A database
        is the real file. Any other is a copy, since a mounted file cannot be saved by renaming: see `synchronise`.
        """
        copy = self._home if folder == HOME else self._copy("beside", str(folder))
        databases = [file for file in files if file.suffix in _DATABASE_SUFFIXES]
        for database in databases:
            if not database.exists():
                database.touch()
        self._named_files.append((copy, {file.name: file for file in files if file not in databases}))
        self.synchronise()
        return [Mount("write", folder, copy.folder), *(Mount("write", file, file) for file in databases)]

    def synchronise(self) -> None:
        """Write the named files that the server changed back to the user's, and copy in those that the user changed."""
        for copy, files in self._named_files:
            originals = {name: file.resolve() for name, file in files.items()}
            copy.write_back(originals)
            copy.update(originals)

    def _copy(self, kind: str, name: str) -> PrivateCopy:
        return PrivateCopy(self._folder / kind / quote(os.fsencode(name), safe="@")[-200:])


def find_earlier_installations(downloads: Path, further: Iterable[str]) -> dict[Path, Path | None]:
    """Map the folders of a download's own packages, and of the `further` ones, to those in the launcher's cache."""
    names = set(further)
    for manifest in downloads.glob("npm/_npx/*/package.json"):
        names.update(json.decode(manifest.read_bytes()).get("dependencies", ()))
    home = Path.home()
    npm_cache = Path(os.environ.get("npm_config_cache") or home / ".npm")  # noqa: SIM112
    uv_cache = Path(os.environ.get("UV_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache", "uv"))
    layouts = [
        (f"npm/{_NPX_PACKAGES}", npm_cache, _NPX_PACKAGES),
        (f"{VENV}/lib/*/site-packages", uv_cache, _UVX_PACKAGES),
        (f"uv/{_UVX_PACKAGES}", uv_cache, _UVX_PACKAGES),
    ]
    return {
        source: _last_used(cache, pattern, name)
        for own_pattern, cache, pattern in layouts
        for name in names
        for source in downloads.glob(f"{own_pattern}/{name}")
        if source.resolve() == downloads.resolve() / source.relative_to(downloads) and source.is_dir()
    }


def _data_files(root: Path) -> Iterator[Path]:
    if root.is_dir():
        yield from _limited(files_to_copy(root), root)
    elif not is_private_name(root.name):
        yield from (file for file in (root, root.with_name(f"{root.name}-wal")) if file.is_file())


def _by_name(folder: Path, *, skip_hidden: bool = False, code: bool | None = None) -> dict[str, Path]:
    """Return a folder's files by their relative paths. `code` selects only those that are code, or that are not."""
    files = filter(_is_storable, files_to_copy(folder, skip_hidden=skip_hidden))
    selected = (file for file in files if code in (None, is_code_file(file)))
    return {str(file.relative_to(folder)): file for file in _limited(selected, folder)}


def _limited(files: Iterable[Path], folder: Path) -> list[Path]:
    if len(listed := list(islice(files, MAX_FILES + 1))) > MAX_FILES:
        raise OSError(f"{folder} holds more than {MAX_FILES:,} files to copy. Name it under `sandbox.write` instead")
    return listed


def _is_storable(file: Path) -> bool:
    return str(file).isprintable() and (file.is_symlink() or os.access(file, os.R_OK))


def _last_used(cache: Path, pattern: str, name: str) -> Path | None:
    """Return the installation of a package in the user's own cache that was written to last."""

    def last_write(package: Path) -> float:
        return max((file.lstat().st_mtime for file in files_to_copy(package)), default=0)

    return max(cache.glob(f"{pattern}/{name}"), key=last_write, default=None)
