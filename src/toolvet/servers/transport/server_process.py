"""Start and stop a server's process, and keep the end of its stderr to explain why it exited."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from toolvet.core.process import Command, Launcher, Process, Stdio

_TAIL_BYTES = 16_384
_TAIL_LINES = 12
_EXIT_WAIT_S = 1.0


class LaunchError(Exception):
    """The server could not be started. The message says why."""


class ServerChildProcess(asyncio.Protocol):
    """A server's process. Its stderr is read continuously, so that the server never blocks on a full pipe."""

    process: Process

    def __init__(self, on_stderr: Callable[[bytes], None] | None) -> None:
        self._on_stderr = on_stderr
        self._tail = b""
        self._untaken_bytes = 0
        self._stderr_closed = asyncio.Event()

    async def start(self, command: Command, launcher: Launcher, stdio: Stdio | None = None) -> None:
        """Launch the server.

        Without `stdio` it is an HTTP server, and its stdout is logged together with its stderr.
        """
        read_fd, write_fd = os.pipe()
        try:
            self._stderr, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: self, os.fdopen(read_fd, "rb", 0)
            )
            try:
                self.process = await launcher(command, (stdio or Stdio(stdout=write_fd))._replace(stderr=write_fd))
            except (OSError, ValueError) as error:
                raise LaunchError(_explain_launch_failure(command, error)) from None
        finally:
            os.close(write_fd)

    def data_received(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        self._untaken_bytes += len(data)
        if self._on_stderr:
            self._on_stderr(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stderr_closed.set()

    async def exit_reason(self) -> str:
        """Describe how the server ended, with the last lines of its stderr."""
        ending = "closed its output"
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_WAIT_S):
                code = await self.process.wait()
                ending = (
                    f"exited with code {code}" if code >= 0 else f"was ended by a signal ({signal.strsignal(-code)})"
                )
                await self._stderr_closed.wait()
        return f"the server {ending}{self.stderr_tail()}"

    def stderr_tail(self) -> str:
        """Return the last lines of stderr, formatted to be appended to an error message."""
        lines = [line[:300] for line in self._tail.decode(errors="replace").splitlines() if line.strip()]
        return "".join(f"\n  stderr: {line}" for line in lines[-_TAIL_LINES:])

    def take_stderr(self) -> str:
        """Return the end of what the server wrote to stderr since the last call of this method."""
        count, self._untaken_bytes = self._untaken_bytes, 0
        return self._tail[-count:].decode(errors="replace") if count else ""

    async def stop(self) -> None:
        try:
            await self.process.stop()
        finally:
            self._stderr.close()


def _explain_launch_failure(command: Command, error: Exception) -> str:
    if not command.cwd.is_dir():
        return f"its working folder {command.cwd} does not exist"
    program = command.argv[0]
    if not isinstance(error, FileNotFoundError):
        return f'cannot start "{program}": {getattr(error, "strerror", None) or error}'
    advice = "Install it, or give its full path."
    if " " in program and len(command.argv) == 1:
        advice = 'Give only the program as the command, and put its arguments under "args".'
    return f'there is no program "{program}". {advice}'
