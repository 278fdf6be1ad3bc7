"""Run a program of the user's and keep what it prints."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from toolvet.config import expand
from toolvet.config.variables import expand_home
from toolvet.core.errors import IncompleteError
from toolvet.core.process import Command, Launcher, Process, ProcessGroup, Stdio, launch

MAX_OUTPUT_BYTES = 8 * 2**20
_STDERR_TAIL_BYTES = 4_000
_DRAIN_TIMEOUT_S = 1.0


class _OutputBuffer(asyncio.Protocol):
    """Keeps the last `limit` bytes of a stream, so that a program with much output neither blocks nor fills memory."""

    def __init__(self, limit: int) -> None:
        self.data = bytearray()
        self.overflowed = False
        self.closed = asyncio.Event()
        self._limit = limit

    def data_received(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > self._limit:
            self.overflowed = True
            del self.data[: -self._limit]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


class CapturedProcess:
    """A process of the user's, with its captured output and its exit code."""

    process: Process
    exit_code: int

    def __init__(self) -> None:
        self.stdout = _OutputBuffer(MAX_OUTPUT_BYTES)
        self.stderr = _OutputBuffer(_STDERR_TAIL_BYTES)

    @property
    def stdout_text(self) -> str:
        return self.stdout.data.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        return self.stderr.data.decode(errors="replace").strip()

    @property
    def failure(self) -> str | None:
        """How the program failed, as words that follow its name in a message. It is None if the program succeeded."""
        if self.exit_code < 0:
            return f"was ended by a signal ({signal.strsignal(-self.exit_code)})"
        if self.exit_code > 0:
            return f"exited with code {self.exit_code}"
        return f"printed more than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB" if self.stdout.overflowed else None

    def ask_to_end(self) -> None:
        assert isinstance(self.process, ProcessGroup)
        self.process.terminate()


@asynccontextmanager
async def start_program(command: Command, launcher: Launcher = launch) -> AsyncIterator[CapturedProcess]:
    """Start a program. After the block it has been stopped, and its `code` and all its output are available."""
    program = CapturedProcess()
    with ExitStack() as read_ends:
        with ExitStack() as write_ends:
            stdout, stderr = [
                await _pipe_to(output, read_ends, write_ends) for output in (program.stdout, program.stderr)
            ]
            try:
                program.process = await launcher(command, Stdio(stdout=stdout, stderr=stderr))
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise IncompleteError(f'cannot start "{command.argv[0]}" in {command.cwd}: {reason}') from None
        try:
            yield program
        finally:
            await program.process.stop()
        program.exit_code = await program.process.wait()
        with suppress(TimeoutError):  # A daemon that it left behind may hold the pipes open.
            async with asyncio.timeout(_DRAIN_TIMEOUT_S):
                await program.stdout.closed.wait()
                await program.stderr.closed.wait()


async def _pipe_to(output: _OutputBuffer, read_ends: ExitStack, write_ends: ExitStack) -> int:
    readable, writable = os.pipe()
    write_ends.callback(os.close, writable)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: output, os.fdopen(readable, "rb", 0))
    read_ends.callback(transport.close)
    return writable


def expand_command(argv: Sequence[str], variables: Mapping[str, str], cwd: Path) -> Command:
    """Expand the words of a command. It is the user's own program, so it gets the user's whole environment."""
    program, *arguments = (expand(word, variables) for word in argv)
    return Command([expand_home(program), *arguments], dict(os.environ), cwd)


async def run_program(command: Command, timeout_s: float) -> CapturedProcess:
    """Run a program until it exits. Raises `IncompleteError` if it cannot be started or does not exit in time."""
    try:
        async with start_program(command) as program, asyncio.timeout(timeout_s):
            await program.process.wait()
    except TimeoutError:
        raise IncompleteError(f'"{command.argv[0]}" did not end within {timeout_s:g} s') from None
    return program
