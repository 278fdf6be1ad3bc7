"""Build the file system that a sandboxed program sees. It starts empty, so only what is mounted exists in it."""

import os
import ssl
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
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
_MAX_SEARCHED_FOLDERS = 500_000


class Mount(NamedTuple):
    """One entry of the sandbox's file system: a bind mount of `source`, a link to it, or an empty folder.

    A `closed` folder is empty and cannot be listed. A `sealed` one is read-only, but can take further mount points.
    """

    kind: Literal["read", "write", "sealed", "link", "empty", "closed"]
    path: Path
    source: Path = Path("/dev/null")

    def arguments(self) -> list[str]:
        if self.kind in ("empty", "closed"):
            return [*["--perms", "0111"] * (self.kind == "closed"), "--tmpfs", str(self.path)]
        flag = {"read": "--ro-bind", "write": "--bind", "sealed": "--bind", "link": "--symlink"}[self.kind]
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
    """Return mounts that empty the system's program folders except for `programs`.

    A link stays a link, because programs such as `npx` find their other files beside the file that it leads to.
    """
    folders = {folder.resolve() for folder in SYSTEM_PROGRAMS if folder.is_dir()}
    allowed = {name.parent.resolve() / name.name for program in programs for name in (program, program.resolve())}
    restored = [
        Mount("link", program, program.readlink()) if program.is_symlink() else Mount("read", program, program)
        for program in allowed
        if program.parent in folders and program.exists()
    ]
    return [*(Mount("empty", folder) for folder in folders), *restored]


def hide(paths: Iterable[Path], scratch: Path) -> list[Mount]:
    """Return mounts under which these files and folders fail to open.

    They must not look empty, or a server would take that for their content, and might commit or copy it.
    """
    return [Mount("closed", path) if path.is_dir() else Mount("read", path, blank(scratch, 0)) for path in paths]


def blank(scratch: Path, mode: int) -> Path:
    """Return an empty file with this mode."""
    if not (file := scratch / f"blank-{mode:o}").exists():
        file.touch()
        file.chmod(mode)
    return file


def hide_state_folder(mounts: Sequence[Mount]) -> list[Mount]:
    """Add mounts that hide toolvet's state folder wherever another mount would expose it."""
    state = state_folder().resolve()
    sources = [(mount, mount.source.resolve()) for mount in mounts if mount.kind in ("read", "write")]
    exposed = [mount.path / state.relative_to(source) for mount, source in sources if state.is_relative_to(source)]
    return [*mounts, *(Mount("closed", path) for path in exposed)]


def sort_mounts(mounts: Iterable[Mount]) -> list[Mount]:
    """Sort mounts so that outer ones come first. Of two mounts at the same path, the later one wins."""
    by_path = {mount.path: mount for mount in mounts}
    ordered = sorted(by_path.values(), key=lambda mount: len(mount.path.parts))
    for mount in ordered:
        enclosing = next((by_path[parent] for parent in mount.path.parents if parent in by_path), None)
        if enclosing and enclosing.kind in ("write", "sealed") and mount.kind != "link":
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
            if mount.kind in ("empty", "closed") or mount.source.is_dir():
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


def find_notable_files(root: Path, names: Collection[str] = ()) -> Iterator[Path]:
    """Yield what must be hidden below `root`, and whatever has one of these `names`.

    Hidden are files and folders that may hold secrets, and sockets and pipes, which work through a read-only mount.
    """
    pending = [root] if root.is_dir() else []
    for _ in range(_MAX_SEARCHED_FOLDERS):
        if not pending:
            return
        with suppress(PermissionError, FileNotFoundError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                is_folder, is_private = entry.is_dir(follow_symlinks=False), is_private_name(entry.name)
                is_special = not (is_folder or entry.is_symlink() or entry.is_file())
                if is_special or entry.name in names or (is_private and not entry.is_symlink()):
                    yield Path(entry.path)
                if is_folder and not is_private and entry.name not in _SKIPPED_FOLDERS:
                    pending.append(Path(entry.path))
    raise OSError(
        f"{root} has more than {_MAX_SEARCHED_FOLDERS:,} folders to search for secrets. Name a smaller folder"
    )
