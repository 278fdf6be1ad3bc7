"""Ask git what a confined server needs in order to commit as the user would: settings, hooks and tracked files.

These commands run outside the sandbox, in repositories that a server may have written to or created. So they are only
commands that read, and they run with every setting off by which a repository could start a program.
"""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from toolvet.core.places import absolute
from toolvet.core.process import login_name

IDENTITY_VARIABLES = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
# Other sections, such as credential, http and url, may hold secrets.
_PASSED_SECTIONS = (
    *("user", "author", "committer", "core", "commit", "tag", "gpg", "init", "i18n", "filter", "diff", "merge"),
    *("pull", "push", "fetch", "rebase", "branch", "checkout", "status", "log", "add", "apply", "hooks", "secrets"),
)
_PATH_KEYS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
_TIMEOUT_S = 30


def _git(folder: Path, *words: str) -> bytes | None:
    """Return what a git command prints, or None if it fails or git is not installed."""
    if (program := shutil.which("git")) is None:
        return None
    kept = {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG") or "GIT_" not in name}
    env = kept | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
    command = [program, "-C", str(folder), "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise OSError(f"git does not answer in {folder}") from None
    return None if done.returncode else done.stdout


def _records(output: bytes | None) -> list[str]:
    return os.fsdecode(output or b"").split("\0")[:-1]


def tracked_files(path: Path) -> list[Path]:
    """Return the files at or below `path` that git tracks."""
    return [path.parent / name for name in _records(_git(path.parent, "ls-files", "-z", "--", path.name))]


def is_stored_in_git(file: Path) -> bool:
    """Say whether git's index holds exactly this file's content, so that showing the file reveals nothing more."""
    return file.is_file() and _git(file.parent, "cat-file", "blob", f":./{file.name}") == file.read_bytes()


def hooks_folder(repository: Path) -> Path | None:
    """Return the folder that `core.hooksPath` names for a repository, if it is set."""
    found = _records(_git(repository, "config", "-z", "--type=path", "--get", "core.hooksPath"))
    return absolute(found[0], repository) if found else None


class UserGitSettings:
    """The user's own git settings as they apply in one folder, without those that may hold secrets."""

    def __init__(self, folder: Path) -> None:
        git_folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
        defaults = {
            "user.name": login_name(),
            "user.email": os.environ.get("EMAIL") or f"{login_name()}@{socket.gethostname()}",
            "core.excludesfile": str(git_folder / "ignore"),
            "core.attributesfile": str(git_folder / "attributes"),
        }
        configured = list(_settings_outside_the_repository(folder))
        self._settings = [*(item for item in defaults.items() if item[0] not in dict(configured)), *configured]

    @property
    def paths(self) -> dict[str, Path]:
        """The existing files and folders that the settings name, such as the user's list of ignored files."""
        named = {key: Path(value) for key, value in self._settings if key in _PATH_KEYS}
        return {key: path for key, path in named.items() if path.is_absolute() and path.exists()}

    def as_file(self) -> bytes:
        return os.fsencode("".join(_format_setting(key, value) for key, value in self._settings))


def _settings_outside_the_repository(folder: Path) -> Iterator[tuple[str, str]]:
    records = _records(_git(folder, "config", "-z", "--list", "--show-scope"))
    for scope, record in zip(records[::2], records[1::2], strict=False):
        key, has_value, value = record.partition("\n")
        if scope in ("system", "global") and key.partition(".")[0] in _PASSED_SECTIONS:
            yield key, os.path.expanduser(value) if key in _PATH_KEYS else value if has_value else "true"  # noqa: PTH111


def _format_setting(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {_quote(subsection)}" if subsection else section
    # Some libraries that read this file do not undo quoting, so a plain value is written as it is.
    is_plain = value == value.strip() and not set(value) & set('"\\#;\n')
    return f"[{header}]\n\t{name} = {value if is_plain else _quote(value)}\n"


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def active_hooks(folders: Iterable[Path]) -> list[Path]:
    """Return the programs in these hook folders, without git's samples."""
    files = (file for folder in folders if folder.is_dir() for file in folder.iterdir())
    return [file for file in files if file.suffix != ".sample" and file.is_file() and os.access(file, os.X_OK)]
