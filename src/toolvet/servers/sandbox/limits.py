"""Detect a sandbox that exceeds its limits.

Usage is polled ten times a second, because an ordinary user has no cgroup that could enforce the limits.
"""

import asyncio
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.process import descendants
from toolvet.core.trace.sensor_events import LimitReached

_POLL_INTERVAL_S = 0.1
_POLLS_PER_DISK_CHECK = 5
_MIB = 2**20


async def wait_for_limit(pid: int, files: Path, limits: SandboxLimits, has_time_limit: bool) -> LimitReached:
    """Wait until the sandbox exceeds a limit, and return which one.

    `pid` is the sandbox's first process, and `files` is the folder that holds what it has written.
    """
    deadline = time.monotonic() + limits.time_s
    for poll in count(1):
        await asyncio.sleep(_POLL_INTERVAL_S)
        processes = list(descendants(pid))
        if len(processes) > limits.processes:
            return LimitReached(limit="processes", detail=f"more than {limits.processes} processes")
        if sum(map(_private_bytes, processes)) > limits.memory_mb * _MIB:
            return LimitReached(limit="memory", detail=f"more than {limits.memory_mb} MiB of memory")
        if poll % _POLLS_PER_DISK_CHECK == 0 and await asyncio.to_thread(_used_bytes, files) >= limits.disk_mb * _MIB:
            return LimitReached(limit="disk", detail=f"more than {limits.disk_mb} MiB of files")
        if has_time_limit and time.monotonic() > deadline:
            break
    return LimitReached(limit="time", detail=f"more than {limits.time_s:g} seconds")


def _private_bytes(pid: int) -> int:
    """Return a process's resident memory without mapped files, which the many processes of a browser share."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith((b"RssAnon", b"RssShmem")))
    return 0


def _used_bytes(root: Path) -> int:
    used, folders = 0, [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                used += max(entry.stat(follow_symlinks=False).st_blocks * 512, 512)
                folders += [entry.path] * entry.is_dir(follow_symlinks=False)
    return used
