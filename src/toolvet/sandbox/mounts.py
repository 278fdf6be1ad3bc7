"""Build the file system that a sandboxed program sees. It starts empty, so only what is mounted exists in it."""

import os
import ssl
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from toolvet.files import state_folder
from toolvet.places import HOME, SYSTEM_PROGRAMS, is_private, is_system, mirrored
from toolvet.sandbox.runtime import Runtime

CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_HARMLESS_IN_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "os-release", "fonts"),
    *("debian_version", "mime.types", "protocols", "services", "ssl/openssl.cnf", "chromium*", "python3*", "java*"),
)
_ETC = {
    "passwd": f"user:x:1000:1000:User:{HOME}:/bin/sh\n",
    "group": "user:x:1000:\n",
    "hosts": "127.0.0.1 localhost workstation\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": "nameserver 127.0.0.1\n",
}
_NOT_SEARCHED = ("node_modules", "site-packages", ".git", "__pycache__")
_MOST_SEARCHED_FOLDERS = 20_000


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


def shown(paths: Iterable[Path], kind: Literal["read", "write"] = "read") -> list[Mount]:
    """Mount each existing path at the same path in the sandbox."""
    return [Mount(kind, path, path) for path in paths if path.exists()]


def system_mounts(folder: Path, certificates: bytes) -> list[Mount]:
    """Mount the system's programs and libraries, and an `/etc` that reveals nothing about this machine.

    The generated files of `/etc` are written to `folder`.
    """
    folder.mkdir()
    files = {Path("/etc", name): text.encode() for name, text in _ETC.items()}
    files |= dict.fromkeys(
        [CERTIFICATES, Path("/etc/ssl/cert.pem"), Path("/etc/pki/tls/certs/ca-bundle.crt")], certificates
    )
    for path, content in files.items():
        (folder / path.name).write_bytes(content)
    tops = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]
    harmless = [path for pattern in _HARMLESS_IN_ETC for path in Path("/etc").glob(pattern)]
    return [
        *(Mount("link", top, top.readlink()) for top in tops if top.is_symlink()),
        *shown([*(top for top in tops if not top.is_symlink()), *harmless, Path("/sys/devices/system/cpu")]),
        *(Mount("read", path, folder / path.name) for path in files),
    ]


def trusted_certificates() -> bytes:
    bundles = [Path(name) for name in (ssl.get_default_verify_paths().cafile, CERTIFICATES) if name]
    return next((bundle.read_bytes() for bundle in bundles if bundle.is_file()), b"")


def runtime_mounts(runtime: Runtime, present: Sequence[Path]) -> list[Mount]:
    """Mount a runtime's installations and links. Links inside the `present` folders are in the sandbox already."""
    installed = [path for path in runtime.installed if not any(above in runtime.installed for above in path.parents)]
    covered = (*installed, *present)
    links = [link for link in runtime.links if not is_system(link) and not any(map(link.is_relative_to, covered))]
    return [*shown(installed), *(Mount("link", link, runtime.links[link]) for link in links)]


def only_programs(programs: Iterable[Path]) -> list[Mount]:
    """Return mounts that empty the system's program folders except for `programs`."""
    folders = {folder.resolve() for folder in SYSTEM_PROGRAMS if folder.is_dir()}
    kept = {name.parent.resolve() / name.name for program in programs for name in (program, program.resolve())}
    back = [Mount("read", program, program.resolve()) for program in kept if program.parent in folders]
    return [*(Mount("empty", folder) for folder in folders), *(mount for mount in back if mount.source.exists())]


def hidden_within(folders: Iterable[Path], blank: Path) -> list[Mount]:
    """Return mounts that hide the secret files, sockets and pipes in `folders`. `blank` is an empty file.

    Sockets and pipes must be hidden because they stay usable through a read-only mount.
    """
    found = {path for folder in folders for path in _unfit_to_show(folder)}
    return [Mount("empty", path) if path.is_dir() else Mount("read", path, blank) for path in found]


def without_our_state(mounts: Sequence[Mount]) -> list[Mount]:
    """Add mounts that hide toolvet's state folder wherever another mount would expose it."""
    state = state_folder().resolve()
    sources = [(mount, mount.source.resolve()) for mount in mounts if mount.kind in ("read", "write")]
    covers = [mount.path / state.relative_to(source) for mount, source in sources if state.is_relative_to(source)]
    return [*mounts, *(Mount("empty", path) for path in covers)]


def in_order(mounts: Iterable[Mount]) -> list[Mount]:
    """Sort mounts so that outer ones come first. Of two mounts at the same path, the later one wins."""
    ordered = sorted({mount.path: mount for mount in mounts}.values(), key=lambda mount: len(mount.path.parts))
    for index, mount in enumerate(ordered):
        around = next((outer for outer in reversed(ordered[:index]) if mount.path.is_relative_to(outer.path)), None)
        if around and around.kind == "write" and mount.kind != "link":
            _require_no_link(around.source.resolve() / mount.path.parent.relative_to(around.path))
    return ordered


def prepared_in(template: Path, mounts: Sequence[Mount], writable: Iterable[Path]) -> list[Mount]:
    """Create the mount points that are inside writable folders, and return the mounts that are still needed.

    If bubblewrap created these mount points, the snapshots would report them as changes by the server.
    """
    own, outer = set(writable), {mount.path for mount in mounts if mount.kind != "link"}
    needed = []
    for mount in mounts:
        point = mirrored(template.resolve(), mount.path)
        around = next((folder for folder in mount.path.parents if folder in own or folder in outer), None)
        if around in own - outer and point.parent.resolve() == point.parent and not os.path.lexists(point):
            point.parent.mkdir(parents=True, exist_ok=True)
            if mount.kind == "link":
                point.symlink_to(mount.source)
                continue
            if mount.kind == "empty" or mount.source.is_dir():
                point.mkdir()
            else:
                point.touch()
        needed.append(mount)
    return needed


def _require_no_link(folder: Path) -> None:
    """Refuse a mount point whose path contains a link, which an earlier run of the server may have created.

    bubblewrap before version 0.12 would follow the link.
    """
    if folder.resolve() != folder:
        raise OSError(f"the path {folder} contains a symbolic link, so the sandbox cannot be built safely")


def _unfit_to_show(root: Path) -> Iterator[Path]:
    for _, (folder, folders, files) in zip(range(_MOST_SEARCHED_FOLDERS), os.walk(root), strict=False):
        for path in (Path(folder, name) for name in (*files, *filter(is_private, folders))):
            mode = path.lstat().st_mode if os.path.lexists(path) else stat.S_IFLNK
            if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode) or (is_private(path.name) and not stat.S_ISLNK(mode)):
                yield path
        folders[:] = [name for name in folders if name not in _NOT_SEARCHED and not is_private(name)]
