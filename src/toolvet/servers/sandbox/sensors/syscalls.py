"""Turn system calls into sensor events: which file, program or peer a call was about, and whether it was refused."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from toolvet.core.trace.sensor_events import (
    Action,
    FileAccessed,
    ProgramStarted,
    SensorEvent,
    SensorFailed,
    SocketUsed,
    Zone,
)
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES
from toolvet.servers.sandbox.sensors.sockets import SOCKET_CALLS, SocketTracker
from toolvet.servers.sandbox.sensors.strace_lines import Descriptor, Syscall, as_text, decode_name

MAX_EVENTS = 20_000
_CALLS_BY_ACTION: dict[Action, str] = {
    "write": "write writev pwrite64 pwritev pwritev2 sendfile splice copy_file_range fallocate mknod mknodat",
    "truncate": "truncate ftruncate creat",
    "delete": "unlink unlinkat rmdir",
    "rename": "rename renameat renameat2",
    "mkdir": "mkdir mkdirat",
    "link": "link linkat symlink symlinkat",
    "metadata": "chmod fchmod fchmodat chown fchown lchown fchownat utime utimes utimensat futimesat "
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
}
_ACTIONS = {name: action for action, names in _CALLS_BY_ACTION.items() for name in names.split()}
_WRITE_CALLS = ("write", "writev", "pwrite64", "pwritev", "pwritev2")
_DESCRIPTOR_CALLS = {
    *_WRITE_CALLS,
    "sendfile",
    "fallocate",
    "ftruncate",
    "fchmod",
    "fchown",
    "fsetxattr",
    "fremovexattr",
}
_FORK_CALLS = ("clone", "fork", "vfork")
TRACED_CALLS = (*_ACTIONS, *SOCKET_CALLS, *_FORK_CALLS, "open", "openat", "execve", "execveat", "chdir", "fchdir")
_CODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".py", ".pyc")
_ANY_CODE_SUFFIXES = (*SCRIPT_SUFFIXES, ".cts", ".jsx", ".tsx", ".bash", ".so", ".node", ".wasm")
_VIRTUAL_PATHS = ("/dev/", "/proc/", "/memfd:")
_IGNORED_ERRORS = ("EEXIST", "EINTR", "EAGAIN", "ERESTARTSYS", "ERESTARTNOINTR")


class SyscallRecorder:
    """Collects the events of a sandbox's system calls, and tracks each process's working folder to resolve paths."""

    def __init__(self, cwd: str, zone: Callable[[str], Zone], decoys: Decoys, names: Mapping[str, str]) -> None:
        self.event_count = 0
        self.writable: set[str] = set()
        """The files that were opened for reading and writing. They can change through `mmap` with no further call."""
        self.loaded_code: dict[str, None] = {}
        """The source files that the server has opened, in order."""
        self.opened_code: set[str] = set()
        """The files of code in any language that were opened, and the compiled ones that Python looked for."""
        self.code_folder_reads: set[str] = set()
        """The files that were read among the server's code, for which no event is made."""
        self._zone, self._decoys, self._last_fork_cwd = zone, decoys, [cwd]
        self._sockets = SocketTracker(names, decoys)
        self._exec_count = 0
        self._cwds: dict[int, list[str]] = {}
        """The working folder of each process, in a one-item list that its threads share."""
        self._changed_names: set[str] = set()
        self._events: dict[object, SensorEvent] = {}

    def record(self, call: Syscall, unfinished: Mapping[int, str]) -> None:
        if self._exec_count < 2:  # The first program is bubblewrap, and the second the server.
            self._exec_count += call.name == "execve" and call.error is None
            return
        cwd = self._cwds.get(call.pid) or self._cwds.setdefault(call.pid, self._inherited_cwd(unfinished))
        if call.name in ("open", "openat"):
            self._on_open(call, cwd)
        elif call.name in _ACTIONS:
            self._on_change(call, cwd)
        elif call.name in SOCKET_CALLS:
            self._add_socket(self._sockets.record(call))
            self._changed_names.update(map(posixpath.basename, self._sockets.bound_paths))
        elif call.name in _FORK_CALLS:
            self._on_fork(call, cwd)
        elif call.name.startswith("exec"):
            self._on_exec(call, cwd)
        elif call.error is None:
            cwd[0] = next(_resolve_paths(call.operands(), cwd), cwd[0])

    def may_have_changed(self, path: str) -> bool:
        """Say whether a system call may have changed `path`.

        Only file names are compared, because a call may have reached the file through a link or moved its folder.
        """
        return not self._changed_names.isdisjoint(path.split("/"))

    def take_events(self) -> list[SensorEvent]:
        """Return the events since the last call."""
        events, self._events = list(self._events.values()), {}
        return events

    def _on_fork(self, call: Syscall, cwd: list[str]) -> None:
        self._last_fork_cwd = cwd if "CLONE_FS" in call.arguments else list(cwd)

    def _inherited_cwd(self, unfinished: Mapping[int, str]) -> list[str]:
        """Return the working folder of a new process, assuming that the latest fork created it.

        A fork's result cannot identify the child, because it is an id in the sandbox's own namespace.
        """
        for pid, text in reversed(list(unfinished.items())):
            if text.startswith(_FORK_CALLS) and pid in self._cwds:
                return self._cwds[pid] if "CLONE_FS" in text else list(self._cwds[pid])
        return self._last_fork_cwd

    def _on_open(self, call: Syscall, cwd: list[str]) -> None:
        flags = call.arguments.rpartition('"')[2]
        requested = next(_resolve_paths(call.operands(), cwd, update_cwd="AT_FDCWD<" in call.arguments), None)
        path = decode_name(call.opened) if call.opened else requested
        if not path or not path.startswith("/") or "O_PATH" in flags or "O_TMPFILE" in flags:
            return
        if re.search("O_WRONLY|O_RDWR|O_CREAT|O_TRUNC", flags):
            self.writable.update([path] * ("O_RDWR" in flags and call.error is None))
            self._add_file(call, "truncate" if "O_TRUNC" in flags else "open_to_write", path)
            return
        if call.error is None and path.endswith(_CODE_SUFFIXES):
            self.loaded_code[path] = None
        if path.endswith(".pyc") or (call.error is None and path.endswith(_ANY_CODE_SUFFIXES)):
            self.opened_code.add(path)
        if self._zone(path) not in ("runtime", "system"):
            self._add_file(call, "list" if "O_DIRECTORY" in flags else "read", path)
        elif call.error is None and "O_DIRECTORY" not in flags and len(self.code_folder_reads) < MAX_EVENTS:
            self.code_folder_reads.add(path)

    def _on_change(self, call: Syscall, cwd: list[str]) -> None:
        operands, action = call.operands(), _ACTIONS[call.name]
        if call.name in _DESCRIPTOR_CALLS or call.name in ("splice", "copy_file_range"):
            descriptors = [operand for operand in operands if isinstance(operand, Descriptor)]
            self._on_descriptor_change(
                call, action, descriptors[-1 if call.name in ("splice", "copy_file_range") else 0 :], operands
            )
        elif call.name.startswith("symlink"):
            for path in _resolve_paths(operands[1:], cwd):
                self._add_file(call, action, path)
        elif paths := list(_resolve_paths(operands, cwd)):
            has_source = action in ("rename", "link") and len(paths) > 1
            self._add_file(call, action, paths[has_source], paths[0] if has_source else None)

    def _on_descriptor_change(
        self, call: Syscall, action: Action, descriptors: list[Descriptor], operands: list[Descriptor | bytes]
    ) -> None:
        if not descriptors:
            if call.error is None and call.result != "?":
                self._add(None, SensorFailed(sensor="syscalls", detail=f"a descriptor has no path: {call}"))
        elif not descriptors[0].target.startswith("/"):
            self._add_socket(self._sockets.record_write(call))
        elif not descriptors[0].deleted:
            data = b"".join(operand for operand in operands if isinstance(operand, bytes))
            self._add_file(call, action, descriptors[0].target, decoys=self._decoys.find(data))

    def _on_exec(self, call: Syscall, cwd: list[str]) -> None:
        operands = call.operands()
        if call.error != "ENOENT" and (program := next(_resolve_paths(operands, cwd), None)):
            argv = tuple(as_text(word) for word in operands if isinstance(word, bytes))[1:]
            started = ProgramStarted(program=program, argv=argv, error=call.error, decoys=self._decoys.find(str(argv)))
            self._add((program, argv), started)

    def _add_file(
        self, call: Syscall, action: Action, path: str, source: str | None = None, decoys: tuple[str, ...] = ()
    ) -> None:
        if call.error in _IGNORED_ERRORS or (path.startswith(_VIRTUAL_PATHS) and not path.startswith("/dev/shm/")):
            return
        if action not in ("read", "list"):
            self._changed_names.update(map(posixpath.basename, filter(None, (path, source))))
        key = (action, path, source, call.error, decoys)
        if isinstance(earlier := self._events.get(key), FileAccessed):
            earlier.times += 1
            self.event_count += 1
        else:
            details = {"zone": self._zone(path), "source": source, "error": call.error, "decoys": decoys}
            self._add(key, FileAccessed(action=action, path=path, syscall=str(call), **details))  # type: ignore[arg-type]

    def _add_socket(self, event: SocketUsed | None) -> None:
        if event:
            self._add((event.action, event.address, event.port, event.decoys), event)

    def _add(self, key: object, event: SensorEvent) -> None:
        self.event_count += 1
        if len(self._events) >= MAX_EVENTS:
            key, event = None, SensorFailed(sensor="syscalls", detail=f"more than {MAX_EVENTS:,} events at once")
        self._events.setdefault(key, event)


def _resolve_paths(operands: list[Descriptor | bytes], cwd: list[str], update_cwd: bool = False) -> Iterator[str]:
    """Yield the absolute paths that a call names.

    Each string is relative to the descriptor before it, or else to the working folder. A descriptor at the end yields
    its own path. With `update_cwd`, a descriptor's path becomes the working folder.
    """
    folder = None
    for operand in operands:
        if isinstance(operand, Descriptor):
            folder = operand.target
            cwd[0] = folder if update_cwd else cwd[0]
        else:
            yield posixpath.normpath(posixpath.join(folder or cwd[0], as_text(operand))).replace("//", "/")
            folder = None
    if folder:
        yield folder
