"""Build the file system that a sandboxed program sees. It starts empty, so only what is mounted exists in it."""

import os
import ssl
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from toolvet.core.files import state_folder
from toolvet.core.places import HOME, SYSTEM_PROGRAMS, is_private_name, is_system, path_under_root
from toolvet.servers.sandbox.runtime import Runtime

CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_SAFE_ETC_PATTERNS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "os-release", "fonts"),
    *("debian_version", "mime.types", "protocols", "services", "ssl/openssl.cnf", "chromium*", "python3*", "java*"),
)
_GENERATED_ETC_FILES = {
    "passwd": f"user:x:1000:1000:User:{HOME}:/bin/sh\n",
    "group": "user:x:1000:\n",
    "hosts": "127.0.0.1 localhost workstation\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": "nameserver 127.0.0.1\n",
}
_SKIPPED_FOLDERS = ("node_modules", "site-packages", ".git", "__pycache__")
_MAX_SEARCHED_FOLDERS = 20_000


class Mount(NamedTuple):
    """One entry of the sandbox's file system: a bind mount of `source`, a link to it, or an empty folder."""

    kind: Literal["read", "write", "link", "empty"]
    path: Path
    source: Path = Path("/dev/null")

    def arguments(self) -> list[str]:
        if self.kind == "empty":
            return ["--tmpfs", str(self.path)]
        flag = {"read": "--ro-bind", "write": "--bind", "link": "--symlink"}[self.kind]
        return [flag, str(self.source), str(self.path)]


def bind_mounts(paths: Iterable[Path], kind: Literal["read", "write"] = "read") -> list[Mount]:
    """Mount each existing path at the same path in the sandbox."""
    return [Mount(kind, path, path) for path in paths if path.exists()]


def system_mounts(folder: Path, certificates: bytes) -> list[Mount]:
    """Mount the system's programs and libraries, and an `/etc` that reveals nothing about this machine.

    The generated files of `/etc` are written to `folder`.
    """
    folder.mkdir()
    files = {Path("/etc", name): text.encode() for name, text in _GENERATED_ETC_FILES.items()}
    files |= dict.fromkeys(
        [CERTIFICATES, Path("/etc/ssl/cert.pem"), Path("/etc/pki/tls/certs/ca-bundle.crt")], certificates
    )
    for path, content in files.items():
        (folder / path.name).write_bytes(content)
    system_folders = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]
    safe_etc = [path for pattern in _SAFE_ETC_PATTERNS for path in Path("/etc").glob(pattern)]
    return [
        *(Mount("link", top, top.readlink()) for top in system_folders if top.is_symlink()),
        *bind_mounts(
            [*(top for top in system_folders if not top.is_symlink()), *safe_etc, Path("/sys/devices/system/cpu")]
        ),
        *(Mount("read", path, folder / path.name) for path in files),
    ]


def trusted_certificates() -> bytes:
    bundles = [Path(name) for name in (ssl.get_default_verify_paths().cafile, CERTIFICATES) if name]
    return next((bundle.read_bytes() for bundle in bundles if bundle.is_file()), b"")


def runtime_mounts(runtime: Runtime, present: Sequence[Path]) -> list[Mount]:
    """Mount a runtime's installations and links. Links inside the `present` folders are in the sandbox already."""
    installed = [path for path in runtime.installed if not any(parent in runtime.installed for parent in path.parents)]
    covered = (*installed, *present)
    links = [link for link in runtime.links if not is_system(link) and not any(map(link.is_relative_to, covered))]
    return [*bind_mounts(installed), *(Mount("link", link, runtime.links[link]) for link in links)]


def restrict_programs(programs: Iterable[Path]) -> list[Mount]:
    """Return mounts that empty the system's program folders except for `programs`."""
    folders = {folder.resolve() for folder in SYSTEM_PROGRAMS if folder.is_dir()}
    allowed = {name.parent.resolve() / name.name for program in programs for name in (program, program.resolve())}
    restored = [Mount("read", program, program.resolve()) for program in allowed if program.parent in folders]
    return [*(Mount("empty", folder) for folder in folders), *(mount for mount in restored if mount.source.exists())]


def hide_private_files(folders: Iterable[Path], empty_file: Path) -> list[Mount]:
    """Return mounts that hide the secret files, sockets and pipes in `folders`. `blank` is an empty file.

    Sockets and pipes must be hidden because they stay usable through a read-only mount.
    """
    found = {path for folder in folders for path in _find_private_files(folder)}
    return [Mount("empty", path) if path.is_dir() else Mount("read", path, empty_file) for path in found]


def hide_state_folder(mounts: Sequence[Mount]) -> list[Mount]:
    """Add mounts that hide toolvet's state folder wherever another mount would expose it."""
    state = state_folder().resolve()
    sources = [(mount, mount.source.resolve()) for mount in mounts if mount.kind in ("read", "write")]
    exposed = [mount.path / state.relative_to(source) for mount, source in sources if state.is_relative_to(source)]
    return [*mounts, *(Mount("empty", path) for path in exposed)]


def sort_mounts(mounts: Iterable[Mount]) -> list[Mount]:
    """Sort mounts so that outer ones come first. Of two mounts at the same path, the later one wins."""
    ordered = sorted({mount.path: mount for mount in mounts}.values(), key=lambda mount: len(mount.path.parts))
    for index, mount in enumerate(ordered):
        enclosing = next((outer for outer in reversed(ordered[:index]) if mount.path.is_relative_to(outer.path)), None)
        if enclosing and enclosing.kind == "write" and mount.kind != "link":
            _require_no_link(enclosing.source.resolve() / mount.path.parent.relative_to(enclosing.path))
    return ordered


def create_mount_points(template: Path, mounts: Sequence[Mount], writable: Iterable[Path]) -> list[Mount]:
    """Create the mount points that are inside writable folders, and return the mounts that are still needed.

    If bubblewrap created these mount points, the snapshots would report them as changes by the server.
    """
    writable_folders, outer = set(writable), {mount.path for mount in mounts if mount.kind != "link"}
    needed = []
    for mount in mounts:
        mount_point = path_under_root(template.resolve(), mount.path)
        enclosing = next(
            (folder for folder in mount.path.parents if folder in writable_folders or folder in outer), None
        )
        if (
            enclosing in writable_folders - outer
            and mount_point.parent.resolve() == mount_point.parent
            and not os.path.lexists(mount_point)
        ):
            mount_point.parent.mkdir(parents=True, exist_ok=True)
            if mount.kind == "link":
                mount_point.symlink_to(mount.source)
                continue
            if mount.kind == "empty" or mount.source.is_dir():
                mount_point.mkdir()
            else:
                mount_point.touch()
        needed.append(mount)
    return needed


def _require_no_link(folder: Path) -> None:
    """Refuse a mount point whose path contains a link, which an earlier run of the server may have created.

    bubblewrap before version 0.12 would follow the link.
    """
    if folder.resolve() != folder:
        raise OSError(f"the path {folder} contains a symbolic link, so the sandbox cannot be built safely")


def _find_private_files(root: Path) -> Iterator[Path]:
    for _, (folder, folders, files) in zip(range(_MAX_SEARCHED_FOLDERS), os.walk(root), strict=False):
        for path in (Path(folder, name) for name in (*files, *filter(is_private_name, folders))):
            mode = path.lstat().st_mode if os.path.lexists(path) else stat.S_IFLNK
            if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode) or (is_private_name(path.name) and not stat.S_ISLNK(mode)):
                yield path
        folders[:] = [name for name in folders if name not in _SKIPPED_FOLDERS and not is_private_name(name)]
