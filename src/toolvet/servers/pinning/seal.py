"""Notice a change to the files that toolvet has fetched.

The registry's hashes cover archives, and say nothing of the installed files, which differ between machines. So each
folder in the cache has a seal: a list of its files' hashes, which is kept in the user's private state folder.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct, json
from platformdirs import user_cache_path

from toolvet.core.files import state_folder, write_atomically
from toolvet.servers.pinning.changes import CodeChangedError, describe_changes


class SealedFile(Struct, frozen=True, array_like=True):
    content: str
    """The file's hash, or the target of a link."""
    version: tuple[int, int, int]
    """Its inode, size and time of last change, which no program can set. While they stay, it is not read again."""


class FolderSeal(Struct, frozen=True):
    packages: dict[str, str]
    """What was installed, in the form of `CodePin.packages`."""
    files: dict[str, SealedFile]


def cache_folder() -> Path:
    return Path(os.environ.get("TOOLVET_CACHE_DIR") or user_cache_path("toolvet")).absolute()


def seal_folder(folder: Path, packages: Mapping[str, str]) -> None:
    write_atomically(_seal_path(folder), json.encode(FolderSeal(dict(packages), dict(_scan(folder, {})))), private=True)


def read_seal(folder: Path) -> FolderSeal | None:
    """Return the folder's seal, or None if this user's toolvet did not make the folder."""
    path = _seal_path(folder)
    return json.decode(path.read_bytes(), type=FolderSeal) if path.exists() and folder.is_dir() else None


def require_intact(folder: Path, seal: FolderSeal, counts: Callable[[str], bool] = lambda _: True) -> None:
    """Raise `CodeChangedError` if a file whose name `counts` was changed, added or removed."""
    sealed, found = (
        {name: file.content for name, file in files.items() if counts(name)}
        for files in (seal.files, dict(_scan(folder, seal.files)))
    )
    if sealed != found:
        raise CodeChangedError([*describe_changes(sealed, found)])


def hash_file(file: str | Path) -> str:
    with open(file, "rb") as opened:  # noqa: PTH123 (a path object for each of many thousand files is slow)
        return f"sha256:{hashlib.file_digest(opened, 'sha256').hexdigest()}"


def _seal_path(folder: Path) -> Path:
    return state_folder() / "seals" / f"{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]}.json"


def _scan(folder: str | Path, known: Mapping[str, SealedFile], prefix: str = "") -> Iterator[tuple[str, SealedFile]]:
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        name, status = prefix + _as_text(entry.name), entry.stat(follow_symlinks=False)
        version = status.st_ino, status.st_size, status.st_ctime_ns
        if stat.S_ISDIR(status.st_mode):
            yield from _scan(entry.path, known, f"{name}/")
        elif name in known and known[name].version == version:
            yield name, known[name]
        elif stat.S_ISLNK(status.st_mode):
            yield name, SealedFile(_as_text(os.readlink(entry.path)), version)  # noqa: PTH115
        else:
            yield name, SealedFile(hash_file(entry.path) if stat.S_ISREG(status.st_mode) else "special", version)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
