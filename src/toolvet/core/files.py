"""Locate toolvet's state folder, read the user's files, and write files atomically."""

import os
from contextlib import suppress
from pathlib import Path

from toolvet.core.errors import UsageError


def state_folder() -> Path:
    """Return the user's private folder for grants, tokens and keys. It lies outside every project and sandbox."""
    from platformdirs import user_state_path

    folder = Path(os.environ.get("TOOLVET_STATE_DIR") or user_state_path("toolvet"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def read_text(path: Path) -> str:
    """Read one of the user's files as UTF-8, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace a file so that a reader sees all of the old content or all of the new, even after a crash.

    A link is followed. Unless `private` is set, a file that exists keeps its permissions and, if possible, its owner.
    """
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if not private:
                    _copy_permissions(path, descriptor)
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _copy_permissions(source: Path, descriptor: int) -> None:
    with suppress(OSError):  # The file may be new, and only root can give a file away.
        status = source.stat()
        os.fchmod(descriptor, status.st_mode & 0o777)
        os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def private_key(name: str) -> bytes:
    """Return this user's key of that name: 32 random bytes, created on first use."""
    path = state_folder() / f"{name}.key"
    if not path.exists():
        temporary = path.with_name(f"{name}.{os.urandom(4).hex()}.new")
        write_atomically(temporary, os.urandom(32), private=True)
        with suppress(FileExistsError):  # Another process created the key first, so use that one.
            path.hardlink_to(temporary)
        temporary.unlink()
    return path.read_bytes()
