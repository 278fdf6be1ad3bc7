"""Record what install scripts do while npm or uv installs a package.

The package manager's own work is left out: the threads that ran before the first script, and its caches. The step has
the real network, so a connection shows only as an address, and nothing of what it carries can be read.
"""

import posixpath
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from toolvet.core.places import DOWNLOADS, HOME
from toolvet.core.trace.sensor_events import FileAccessed, ProgramStarted, SensorEvent, SensorFailed, SocketUsed, Zone
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.sensors.strace_lines import Syscall, as_text
from toolvet.servers.sandbox.sensors.syscalls import SyscallRecorder

_ZONES: dict[str, Zone] = {f"{DOWNLOADS}/": "runtime", f"{HOME}/": "home", "/tmp/": "temp"}
_MANAGERS_FILES = ("/npm/_cacache/", "/npm/_logs/", "/.package-lock.json", "/concurrency.lock", "/__pycache__")
_UV_BUILD_FOLDER = f"{DOWNLOADS}/uv/builds-"
_RESOLVER_PORT = 53


class InstallScript(Struct, frozen=True):
    package: str
    command: str


class InstallRecord(Struct, frozen=True):
    """The scripts that ran during one download, and what they were seen to do together."""

    scripts: tuple[InstallScript, ...] = ()
    written: tuple[str, ...] = ()
    home_reads: tuple[str, ...] = ()
    """The files that they looked for in the home folder, which is empty."""
    programs: tuple[str, ...] = ()
    contacts: tuple[str, ...] = ()
    sensor_failure: str | None = None

    def after(self, earlier: "InstallRecord | None") -> "InstallRecord":
        """Join this record with that of the download's earlier steps."""
        if earlier is None:
            return self
        *lists, _ = zip(structs.astuple(earlier), structs.astuple(self), strict=True)
        joined: list[Any] = [tuple(dict.fromkeys(first + second)) for first, second in lists]
        return InstallRecord(*joined, earlier.sensor_failure or self.sensor_failure)  # type: ignore[call-arg]


class InstallRecorder(SyscallRecorder):
    """Collects the system calls of install scripts and of the builds of source packages."""

    def __init__(self) -> None:
        super().__init__(str(HOME), _zone, Decoys(0), {})
        self._scripts: dict[InstallScript, None] = {}
        self._manager_threads: set[int] = set()

    def record(self, call: Syscall, unfinished: Mapping[int, str]) -> None:
        if call.name == "execve" and call.error is None and (script := self._as_script(call)):
            self._scripts[script] = None
            self._manager_threads.discard(call.pid)
        if not self._scripts:
            self._manager_threads.add(call.pid)
        if call.pid not in self._manager_threads or call.name in ("execve", "chdir", "clone", "fork", "vfork"):
            super().record(call, unfinished)
        if not self._scripts:
            self.take_events()

    def summarize(self, events: list[SensorEvent]) -> InstallRecord:
        files = [event for event in events if isinstance(event, FileAccessed) and not _is_managers_file(event.path)]
        reads = [each for each in files if each.action in ("read", "list")]
        # A script that meant to change the user's files finds their folders missing here.
        writes = [each for each in files if each.action not in ("read", "list")]
        writes = [each for each in writes if each.error != "ENOENT" or each.zone == "home"]
        peers = [each for each in events if isinstance(each, SocketUsed) and each.port not in (None, _RESOLVER_PORT)]
        return InstallRecord(
            scripts=tuple(self._scripts),
            written=tuple(sorted({each.path for each in writes})),
            home_reads=tuple(sorted({each.path for each in reads if each.zone == "home"})),
            programs=tuple(sorted({event.program for event in events if isinstance(event, ProgramStarted)})),
            contacts=tuple(sorted({f"{peer.address}:{peer.port}" for peer in peers})),
            sensor_failure=next((event.detail for event in events if isinstance(event, SensorFailed)), None),
        )

    def _as_script(self, call: Syscall) -> InstallScript | None:
        """npm runs a script with a shell in its package's folder, and uv runs a build with a Python of its own."""
        program, *argv = [as_text(word) for word in call.operands() if isinstance(word, bytes)] or [""]
        folder = self._cwds.get(call.pid, [""])[0]
        if argv[1:2] != ["-c"]:
            return None
        if program.startswith(_UV_BUILD_FOLDER):
            source = folder.removeprefix(f"{DOWNLOADS}/uv/").removesuffix("/src")
            return InstallScript(posixpath.dirname(source).partition("/")[2] or source, "its build backend")
        is_npm_script = program.endswith("sh") and folder.startswith(f"{DOWNLOADS}/npm/")
        return InstallScript(folder.rpartition("/node_modules/")[2], " ".join(argv[2:])) if is_npm_script else None


def _zone(path: str) -> Zone:
    return next((zone for folder, zone in _ZONES.items() if path.startswith(folder)), "system")


def _is_managers_file(path: str) -> bool:
    in_uv_cache = path.startswith(f"{DOWNLOADS}/uv/") and "/src/" not in path
    return in_uv_cache or (path.startswith(f"{DOWNLOADS}/") and any(part in path for part in _MANAGERS_FILES))
