"""Process handles (pidfds), which keep referring to the same process even if its id is reused.

The system calls are made by number, because portable builds of Python, such as conda's, lack `os.pidfd_open`.
"""

import ctypes
import os
import signal

_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434  # These numbers are the same on every architecture.


def open_process(pid: int) -> int:
    return _system_call(_SYS_PIDFD_OPEN, pid, 0)


def kill(handle: int) -> None:
    _system_call(_SYS_PIDFD_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)


def _system_call(*args: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
