"""The system calls that confinement can refuse, and where each has its operands."""

import ctypes
import os
import socket
from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import ptrace

Intent = Literal["look", "read", "write", "change", "mkdir", "run", "connect"]
"""What a call wants of a path. To `write` creates the file if need be, and to `change` needs it to exist."""
_AT_FDCWD = -100


class CallShape(NamedTuple):
    """What a system call does, and which of its arguments are paths."""

    intent: Intent
    paths: tuple[int, ...] = (0,)
    relative_to_descriptor: bool = False
    """Whether the argument before each path is the descriptor of the folder that it is relative to."""


def _shapes(names: str, intent: Intent, *paths: int, at: bool = False) -> dict[str, CallShape]:
    return dict.fromkeys(names.split(), CallShape(intent, paths, at))


CALLS = {
    **_shapes("stat lstat access chdir", "look", 0),
    **_shapes("newfstatat statx faccessat faccessat2", "look", 1, at=True),
    **_shapes("open", "read", 0),
    **_shapes("openat", "read", 1, at=True),
    **_shapes("creat", "write", 0),
    **_shapes("truncate unlink rmdir chmod", "change", 0),
    **_shapes("unlinkat fchmodat", "change", 1, at=True),
    **_shapes("rename", "change", 0, 1),
    **_shapes("renameat renameat2", "change", 1, 3, at=True),
    **_shapes("mkdir", "mkdir", 0),
    **_shapes("mkdirat", "mkdir", 1, at=True),
    **_shapes("execve", "run", 0),
    **_shapes("execveat", "run", 1, at=True),
    **_shapes("connect", "connect"),
}
ALWAYS_TRACED = tuple(name for name, shape in CALLS.items() if shape.intent != "look")
"""The calls at which every process stops. The others are too frequent, and stop only hooks and shells."""


def intent_of(shape: CallShape, arguments: tuple[int, ...]) -> Intent:
    """Return what a call wants of its first path."""
    flags = arguments[shape.paths[0] + 1] if shape.intent == "read" else 0
    return "write" if flags & os.O_CREAT else "change" if flags & (os.O_WRONLY | os.O_RDWR) else shape.intent


def paths_of(thread: int, shape: CallShape, arguments: tuple[int, ...]) -> Iterator[str]:
    """Yield the absolute paths that a stopped thread's call names, as the sandbox spells them."""
    for index in shape.paths:
        if name := os.fsdecode(ptrace.read_memory(thread, arguments[index]).partition(b"\0")[0]):
            folder = ctypes.c_int(arguments[index - 1]).value if shape.relative_to_descriptor else _AT_FDCWD
            yield _absolute(thread, name, folder)


def peer_of(thread: int, arguments: tuple[int, ...]) -> str | tuple[str, int] | None:
    """Return the path of the Unix socket, or the TCP address and port, that a `connect` names."""
    address = ptrace.read_memory(thread, arguments[1], min(arguments[2], 128)).ljust(24, b"\0")
    family, port = ctypes.c_ushort.from_buffer_copy(address).value, int.from_bytes(address[2:4], "big")
    if family == socket.AF_UNIX:
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        return _absolute(thread, name, _AT_FDCWD) if name else None
    if not os.getxattr(f"/proc/{thread}/fd/{arguments[0]}", "system.sockprotoname").startswith(b"TCP"):
        return None
    if family == socket.AF_INET6:
        return socket.inet_ntop(family, address[8:24]).removeprefix("::ffff:"), port
    return (socket.inet_ntoa(address[4:8]), port) if family == socket.AF_INET else None


def _absolute(thread: int, name: str, folder: int) -> str:
    if not name.startswith("/"):
        base = f"/proc/{thread}/cwd" if folder == _AT_FDCWD else f"/proc/{thread}/fd/{folder}"
        name = f"{os.readlink(base)}/{name}"
    return os.path.normpath(name)
