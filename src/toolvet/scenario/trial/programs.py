"""Run a program of the user's and keep what it prints."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from toolvet.config import expand
from toolvet.config.variables import home_expanded
from toolvet.errors import IncompleteError
from toolvet.process import Command, Launcher, Process, ProcessGroup, Stdio, launch

MAX_OUTPUT_BYTES = 8 * 2**20
_TAIL_BYTES = 4_000
_LAST_WORDS_S = 1.0


class _Output(asyncio.Protocol):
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


class Program:
    """A process of the user's, with its captured output and its exit code."""

    process: Process
    code: int

    def __init__(self) -> None:
        self.stdout = _Output(MAX_OUTPUT_BYTES)
        self.stderr = _Output(_TAIL_BYTES)

    @property
    def out(self) -> str:
        return self.stdout.data.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.data.decode(errors="replace").strip()

    @property
    def failure(self) -> str | None:
        """How the program failed, as words that follow its name in a message. It is None if the program succeeded."""
        if self.code < 0:
            return f"was ended by a signal ({signal.strsignal(-self.code)})"
        if self.code > 0:
            return f"exited with code {self.code}"
        return f"printed more than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB" if self.stdout.overflowed else None

    def ask_to_end(self) -> None:
        assert isinstance(self.process, ProcessGroup)
        self.process.ask_to_end()


@asynccontextmanager
async def running(command: Command, launcher: Launcher = launch) -> AsyncIterator[Program]:
    """Start a program. After the block it has been stopped, and its `code` and all its output are available."""
    program = Program()
    with ExitStack() as ours:
        with ExitStack() as theirs:
            stdout, stderr = [await _pipe_to(output, ours, theirs) for output in (program.stdout, program.stderr)]
            try:
                program.process = await launcher(command, Stdio(stdout=stdout, stderr=stderr))
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise IncompleteError(f'cannot start "{command.argv[0]}" in {command.cwd}: {reason}') from None
        try:
            yield program
        finally:
            await program.process.stop()
        program.code = await program.process.wait()
        with suppress(TimeoutError):  # A daemon that it left behind may hold the pipes open.
            async with asyncio.timeout(_LAST_WORDS_S):
                await program.stdout.closed.wait()
                await program.stderr.closed.wait()


async def _pipe_to(output: _Output, ours: ExitStack, theirs: ExitStack) -> int:
    readable, writable = os.pipe()
    theirs.callback(os.close, writable)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: output, os.fdopen(readable, "rb", 0))
    ours.callback(transport.close)
    return writable


def command_of(words: Sequence[str], variables: Mapping[str, str], cwd: Path) -> Command:
    """Expand the words of a command. It is the user's own program, so it gets the user's whole environment."""
    program, *arguments = (expand(word, variables) for word in words)
    return Command([home_expanded(program), *arguments], dict(os.environ), cwd)


async def run_to_end(command: Command, timeout_s: float) -> Program:
    """Run a program until it exits. Raises `IncompleteError` if it cannot be started or does not exit in time."""
    try:
        async with running(command) as program, asyncio.timeout(timeout_s):
            await program.process.wait()
    except TimeoutError:
        raise IncompleteError(f'"{command.argv[0]}" did not end within {timeout_s:g} s') from None
    return program
