"""The few requests of ptrace(2) that the supervisor makes. None of them depends on the processor's registers."""

import ctypes
import os
import struct
from typing import NamedTuple

CONT, SYSCALL, LISTEN = 7, 24, 0x4208
EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP, EVENT_STOP = 1, 2, 3, 4, 7, 128
SYSCALL_STOP = 0x85
WAIT_ALL = 0x40000000
_GET_EVENT_MESSAGE, _SEIZE, _GET_SYSCALL_INFO = 0x4201, 0x4206, 0x420E
_MARK_SYSCALL_STOPS, _EXIT_KILL = 1, 1 << 20
_FOLLOWED_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP)
_INFO_EXIT = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4
_buffer = ctypes.create_string_buffer(128)


class CallEntry(NamedTuple):
    """A system call that a stopped thread is about to make."""

    number: int
    arguments: tuple[int, ...]


def request(operation: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(operation, thread, address, data) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def seize(pid: int) -> None:
    """Follow a process and all that it starts. They are all killed if this process ends."""
    request(_SEIZE, pid, 0, _MARK_SYSCALL_STOPS | _EXIT_KILL | sum(1 << event for event in _FOLLOWED_EVENTS))


def new_thread(parent: int) -> int:
    """Return the id of the process or thread that `parent` has just created."""
    request(_GET_EVENT_MESSAGE, parent, 0, ctypes.addressof(_buffer))
    return int(struct.unpack_from("L", _buffer)[0])


def current_call(thread: int) -> CallEntry | int:
    """Return the call that a thread is entering. If it is leaving one, return the error number, or 0 for success."""
    request(_GET_SYSCALL_INFO, thread, len(_buffer), ctypes.addressof(_buffer))
    if _buffer[0][0] == _INFO_EXIT:
        result, is_error = struct.unpack_from("qB", _buffer, 24)
        return -result if is_error else 0
    number, *arguments = struct.unpack_from("7Q", _buffer, 24)
    return CallEntry(number, tuple(arguments))


def read_memory(thread: int, address: int, size: int = 4096) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", 0) as memory:
        return os.pread(memory.fileno(), size, address)


def write_memory(thread: int, address: int, data: bytes) -> None:
    with open(f"/proc/{thread}/mem", "r+b", 0) as memory:
        os.pwrite(memory.fileno(), data, address)
