"""Standard paths inside every sandbox, and tests for the user's paths that a sandbox must not expose."""

import os
import re
from pathlib import Path

HOME = Path("/home/user")
SAMPLE_WORKSPACE = Path("/workspace")
DOWNLOADS = Path("/opt/packages")
TEMPORARY = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
SYSTEM_PROGRAMS = tuple(map(Path, ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")))
SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/dev")))

_PRIVATE_NAME = re.compile(
    r"\.env(?:\.(?!example|sample|template).*)?|\.(?:envrc|netrc|npmrc|pypirc|git-credentials|ssh|aws|gnupg|kube)"
    r"|\.toolvet|toolvet\.ya?ml|\.?mcp\.json|\.claude\.json|id_(?:rsa|ed25519|ecdsa)"
)
_SHARED_HOME_FOLDERS = (
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "Desktop",
    "Documents",
    "Downloads",
)
_OTHER_PROGRAMS_DATA = re.compile(
    r"(?:\.(?:mozilla|thunderbird|docker|azure|password-store|claude|codex|npm|gitconfig|pgpass|\w+_history|\w*shrc|profile)"
    r"|\.config/(?:gh|git|gcloud|google-chrome|chromium|Code|Claude)|\.local/(?:bin|lib|\w+/(?:keyrings|toolvet)))(?:/|$)"
)


def is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM)) and not path.is_relative_to("/dev/shm")


def is_private_name(name: str) -> bool:
    """Whether a file or folder of this name usually holds real secrets."""
    return _PRIVATE_NAME.fullmatch(name) is not None


def contains_shared_folder(folder: Path) -> bool:
    """Whether the folder is, or contains, the user's home or a folder that all programs share."""
    import tempfile

    home, real = Path.home().resolve(), folder.resolve()
    shared = (*TEMPORARY, Path(tempfile.gettempdir()).resolve(), home / ".local", home / ".config", Path("/run"))
    return any(protected.is_relative_to(real) for protected in (home, *shared))


def own_data_root(written: Path) -> Path | None:
    """Return what counts as a server's own data, given a path that it wrote to in the sandbox's home.

    That is the program's own folder, such as `~/.notes` or `~/.config/notes`, or else only the file. It is None outside
    the home, and where other programs keep their secrets.
    """
    if HOME not in written.parents or any(map(is_private_name, written.parts)):
        return None
    name = written.relative_to(HOME).as_posix()
    if name in _SHARED_HOME_FOLDERS or _OTHER_PROGRAMS_DATA.match(name):
        return None
    shared = max((folder for folder in _SHARED_HOME_FOLDERS if name.startswith(f"{folder}/")), key=len, default="")
    return HOME / shared / written.relative_to(HOME / shared).parts[0]


def absolute(path: str | Path, folder: Path) -> Path:
    """Make a path absolute against `folder`. This removes `..` but does not resolve symbolic links."""
    return Path(os.path.normpath(folder.absolute() / path))


def path_under_root(root: Path, path: Path) -> Path:
    """Map a path inside a sandbox to its location under `root`, which holds the sandbox's writable files."""
    return root / path.relative_to("/")


def describe_for_user(sandbox_path: str) -> str:
    """Name a path of the sandbox so that the user can find it: the sandbox's home and downloads exist only inside."""
    path = Path(sandbox_path)
    if path.is_relative_to(HOME):
        return f"~/{path.relative_to(HOME)}"
    return f"{path.name} in its own package" if path.is_relative_to(DOWNLOADS) else sandbox_path
