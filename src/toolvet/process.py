"""Start a program so that it cannot outlive us.

Each program leads a process group of its own. Beside it waits a tiny shell that kills the group when
our end of its pipe closes, which the kernel sees to even after `kill -9`.
"""

import asyncio
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

GRACE_S = 2.0
INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Command(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    """Only what the user configured. The launcher adds the few variables that every program needs."""
    cwd: Path


class Stdio(NamedTuple):
    """Descriptors for the child. The caller still owns them, and closes them after the launch."""

    stdin: int = subprocess.DEVNULL
    stdout: int = subprocess.DEVNULL
    stderr: int = subprocess.DEVNULL


class Process(Protocol):
    async def wait(self) -> int:
        """The exit code, negative for a signal."""

    async def stop(self) -> None:
        """End the program and all that it started. Safe to repeat."""


Launcher = Callable[[Command, Stdio], Awaitable[Process]]
"""Starts a command, plainly or confined. Raises `OSError` if there is no such program."""


async def launch(command: Command, stdio: Stdio) -> "ProcessGroup":
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    env = {**inherited, **command.env}
    argv, clean_up = _with_container_label(command.argv)
    child = subprocess.Popen(argv, env=env, cwd=command.cwd, start_new_session=True, **stdio._asdict())
    return ProcessGroup(child, clean_up, env if clean_up else None)


def _with_container_label(argv: Sequence[str]) -> tuple[Sequence[str], str]:
    """A container is the daemon's child and no signal of ours ends it. Label it, and give a script that does."""
    if Path(argv[0]).name not in ("docker", "podman") or list(argv[1:2]) != ["run"]:
        return argv, ""
    engine, label = shlex.quote(argv[0]), f"dev.toolvet.run={os.urandom(8).hex()}"
    clean_up = f'for id in $({engine} ps --quiet --filter label={label}); do {engine} kill "$id"; done'
    return [argv[0], "run", "--label", label, *argv[2:]], clean_up


class ProcessGroup:
    """A child that was started with `start_new_session`, and its descendants."""

    def __init__(
        self, child: "subprocess.Popen[Any]", clean_up: str = "", env: Mapping[str, str] | None = None
    ) -> None:
        self.pid = child.pid
        self._child = child
        self._exited = asyncio.Event()
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{child.pid}; {clean_up}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env or {},
            start_new_session=True,
        )
        threading.Thread(target=self._watch, args=[asyncio.get_running_loop()], daemon=True).start()

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        self._child.wait()
        # At once, before the number of an emptied group can be given to a stranger.
        self._reaper.communicate()
        with suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(self._exited.set)

    @property
    def running(self) -> bool:
        return self._child.returncode is None

    def ask_to_end(self) -> None:
        if self.running:
            _signal({self.pid}, signal.SIGTERM)

    async def wait(self) -> int:
        await self._exited.wait()
        return self._child.returncode

    async def stop(self) -> None:
        if self.running:
            # A descendant may have left the group, as browsers do.
            groups = {self.pid, *_groups_below(self.pid)}
            try:
                _signal(groups, signal.SIGTERM)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._exited.wait(), GRACE_S)
            finally:
                _signal(groups, signal.SIGKILL)
        await self._exited.wait()


def person() -> str:
    """Whom this process runs for."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return "a person"


def descendants(pid: int) -> Iterator[int]:
    waiting = [pid]
    while waiting:
        with suppress(OSError):
            for listing in Path(f"/proc/{waiting.pop()}/task").glob("*/children"):
                children = list(map(int, listing.read_text().split()))
                waiting += children
                yield from children


def _groups_below(pid: int) -> Iterator[int]:
    for child in descendants(pid):
        with suppress(OSError):
            yield os.getpgid(child)


def _signal(groups: set[int], number: signal.Signals) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
