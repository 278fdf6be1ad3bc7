"""Process handles (pidfds), which keep referring to the same process even if its id is reused.

The system calls are made by number, because portable builds of Python, such as conda's, lack `os.pidfd_open`.
"""

import ctypes
import os
import signal

_SEND_SIGNAL, _OPEN = 424, 434  # These numbers are the same on every architecture.


def open_process(pid: int) -> int:
    return _system_call(_OPEN, pid, 0)


def kill(handle: int) -> None:
    _system_call(_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)


def _system_call(*words: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
