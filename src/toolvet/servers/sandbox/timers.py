"""Tell whether a sandboxed program could still act on its own, so that nobody waits for a timer that does not exist.

Linux shows the system call in which each thread is blocked. If every thread waits for input with no time limit, and no
kernel timer is set, then nothing happens until the program gets input. Whatever cannot be read counts as a timer.
"""

import os
import platform
import re
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class _BlockingCalls(NamedTuple):
    """The numbers of one architecture's system calls that wait, by how they are given a time limit."""

    unlimited: frozenset[int]
    """read, readv, accept, accept4, wait4, waitid, pause and rt_sigsuspend have none."""
    milliseconds: dict[int, int]
    """For poll, epoll_wait and epoll_pwait, the position of the argument that is negative if there is no limit."""
    pointer: dict[int, int]
    """For select, pselect6, ppoll, futex and epoll_pwait2, the position of the argument that is null if so."""


_BLOCKING_CALLS = {
    "x86_64": _BlockingCalls(
        frozenset({0, 19, 43, 288, 61, 247, 34, 130}), {7: 2, 232: 3, 281: 3}, {23: 4, 270: 4, 271: 2, 202: 3, 441: 3}
    ),
    "aarch64": _BlockingCalls(frozenset({63, 65, 202, 242, 260, 95, 133}), {22: 3}, {72: 4, 73: 2, 98: 3, 441: 3}),
}
_CAUGHT_SIGNALS = re.compile(r"^SigCgt:\s*(\w+)", re.MULTILINE)


def may_act_on_its_own(pids: Iterable[int]) -> bool:
    """Tell whether any of these processes is running, or has a timer that will wake it."""
    try:
        return any(_has_timer(Path(f"/proc/{pid}")) for pid in pids)
    except (OSError, ValueError):
        return True


def waits_without_limit(syscall: str, machine: str) -> bool:
    """Read the line of a thread's `syscall` file, which holds the call's number and its arguments."""
    calls, (first, *arguments) = _BLOCKING_CALLS.get(machine), syscall.split()
    if calls is None or not first.isdecimal():
        return False
    number = int(first)
    if number in calls.milliseconds:
        return bool(int(arguments[calls.milliseconds[number]], 16) & 0x8000_0000)
    if number in calls.pointer:
        return int(arguments[calls.pointer[number]], 16) == 0
    return number in calls.unlimited


def _has_timer(process: Path) -> bool:
    status = (process / "status").read_text()
    if "\nState:\tZ" in status and "\nThreads:\t1\n" in status:
        return False
    caught = _CAUGHT_SIGNALS.search(status)
    threads = [(thread / "syscall").read_text() for thread in (process / "task").iterdir()]
    return (
        not all(waits_without_limit(syscall, platform.machine()) for syscall in threads)
        or caught is None
        or bool(int(caught[1], 16) >> (signal.SIGALRM - 1) & 1)
        or bool((process / "timers").read_text())
        or any("timerfd" in os.fspath(descriptor.readlink()) for descriptor in (process / "fd").iterdir())
    )
