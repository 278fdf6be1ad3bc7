"""Run strace outside the sandbox, where the server can neither see it nor write to its log.

The log is a pipe, because strace does not report a full disk.
"""

import asyncio
import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

from toolvet.core.process import ProcessGroup
from toolvet.core.text import clip
from toolvet.core.trace.sensor_events import SensorEvent, SensorFailed
from toolvet.servers.sandbox.sensors.strace_lines import ProcessExit, StraceParser, Syscall, UnreadableLine
from toolvet.servers.sandbox.sensors.syscalls import TRACED_CALLS, SyscallRecorder

_PIPE_BYTES = 2**20
# Each kind is named, because `-yy` means all kinds, and new releases of strace add kinds with formats of their own.
_DECODE_FDS = "--decode-fds=path,socket,dev,pidfd"


class SyscallSensor:
    """The system call sensor. It provides the strace command, and reads strace's log."""

    def __init__(self, pipe: Path, syscalls: SyscallRecorder) -> None:
        self.syscalls = syscalls
        calls = ",".join(f"?{name}" for name in TRACED_CALLS)
        self.command = [shutil.which("strace") or "strace", "-f", "--seccomp-bpf", "-q", _DECODE_FDS, "-xx"]
        self.command += ["-s", "256", "-e", "signal=none", "-e", f"trace={calls}", "-o", str(pipe)]
        self._pipe = pipe
        self._parser = StraceParser()
        self._partial_line = b""
        self._first_pid: int | None = None
        self._saw_exit = False
        self._unreadable: str | None = None

    def __enter__(self) -> Self:
        os.mkfifo(self._pipe, 0o600)
        self._log = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)  # With O_RDWR, a read never reports end of file.
        with suppress(OSError):
            fcntl.fcntl(self._log, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        asyncio.get_running_loop().add_reader(self._log, self.drain)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.get_running_loop().remove_reader(self._log)
        os.close(self._log)

    def drain(self) -> int:
        """Process what strace has written. Return a count that grows whenever the server does something."""
        with suppress(BlockingIOError):
            *lines, self._partial_line = (self._partial_line + os.read(self._log, _PIPE_BYTES)).split(b"\n")
            for line in lines:
                self._handle_line(self._parser.parse(line.decode("latin-1")))
        return self.syscalls.event_count

    def take_events(self) -> list[SensorEvent]:
        line, self._unreadable = self._unreadable, None
        failures = [SensorFailed(sensor="syscalls", detail=f"cannot read strace's line: {clip(line)}")] if line else []
        return [*self.syscalls.take_events(), *failures]

    def alive(self, strace: ProcessGroup) -> bool:
        """Say whether strace is still running, or traced the sandbox until it exited."""
        with suppress(OSError):
            if strace.running and Path(f"/proc/{strace.pid}/stat").read_text().rpartition(")")[2].split()[0] in "RSD":
                return True
        self.drain()
        return self._saw_exit

    def _handle_line(self, item: Syscall | ProcessExit | UnreadableLine | None) -> None:
        if isinstance(item, Syscall):
            self._first_pid = self._first_pid or item.pid
            self.syscalls.record(item, self._parser.unfinished)
        elif isinstance(item, ProcessExit):
            self._saw_exit |= item.pid == self._first_pid
        elif item:
            self._unreadable = item.line
