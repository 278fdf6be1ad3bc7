"""Start programs so that they cannot outlive toolvet.

Each program leads its own process group. A small shell process, the reaper, waits on a pipe and kills the group when
our end of the pipe closes. The kernel closes it even after `kill -9`.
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

from toolvet.core.timeouts import wait_for

GRACE_S = 2.0
INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Command(NamedTuple):
    """A program to start, with its environment and working folder."""

    argv: Sequence[str]
    env: Mapping[str, str]
    """Only the variables that the user configured. The launcher adds the few that every program needs."""
    cwd: Path


class Stdio(NamedTuple):
    """The child's standard file descriptors. The caller still owns them, and closes them after the launch."""

    stdin: int = subprocess.DEVNULL
    stdout: int = subprocess.DEVNULL
    stderr: int = subprocess.DEVNULL


class Process(Protocol):
    """A running program, inside or outside a sandbox."""

    async def wait(self) -> int:
        """Wait for the program to exit. Return its exit code, which is negative if a signal ended it."""

    async def stop(self) -> None:
        """End the program and all its descendants. It is safe to call this again."""


Launcher = Callable[[Command, Stdio], Awaitable[Process]]
"""Starts a command, directly or in a sandbox. Raises `OSError` if there is no such program."""


async def launch(command: Command, stdio: Stdio) -> "ProcessGroup":
    """Start a command outside any sandbox, with a minimal environment."""
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    env = {**inherited, **command.env}
    argv, cleanup_script = _with_container_label(command.argv)
    child = subprocess.Popen(argv, env=env, cwd=command.cwd, start_new_session=True, **stdio._asdict())
    return ProcessGroup(child, cleanup_script, env if cleanup_script else None)


def _with_container_label(argv: Sequence[str]) -> tuple[Sequence[str], str]:
    """Add a label to a `docker run` or `podman run` command, and return it with a script that kills the container.

    A container is a child of the daemon, so our signals do not end it.
    """
    if Path(argv[0]).name not in ("docker", "podman") or list(argv[1:2]) != ["run"]:
        return argv, ""
    engine, label = shlex.quote(argv[0]), f"dev.toolvet.run={os.urandom(8).hex()}"
    cleanup_script = f'for id in $({engine} ps --quiet --filter label={label}); do {engine} kill "$id"; done'
    return [argv[0], "run", "--label", label, *argv[2:]], cleanup_script


class ProcessGroup:
    """A child process that was started with `start_new_session`, and its descendants."""

    def __init__(
        self, child: "subprocess.Popen[Any]", cleanup_script: str = "", env: Mapping[str, str] | None = None
    ) -> None:
        self.pid = child.pid
        self._child = child
        self._exited = asyncio.Event()
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{child.pid}; {cleanup_script}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env or {},
            start_new_session=True,
        )
        threading.Thread(target=self._wait_for_exit, args=[asyncio.get_running_loop()], daemon=True).start()

    def _wait_for_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        self._child.wait()
        # Run the reaper at once, before the kernel can reuse the group's id for an unrelated process.
        self._reaper.communicate()
        with suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(self._exited.set)

    @property
    def running(self) -> bool:
        return self._child.returncode is None

    def terminate(self) -> None:
        """Send SIGTERM to the group without waiting for it to exit."""
        if self.running:
            _signal_groups({self.pid}, signal.SIGTERM)

    async def wait(self) -> int:
        await self._exited.wait()
        return self._child.returncode

    async def stop(self) -> None:
        if self.running:
            # A descendant may have left the group, as browsers do.
            groups = {self.pid, *_descendant_groups(self.pid)}
            try:
                _signal_groups(groups, signal.SIGTERM)
                with suppress(TimeoutError):
                    await wait_for(self._exited.wait(), GRACE_S)
            finally:
                _signal_groups(groups, signal.SIGKILL)
        await self._exited.wait()


def login_name() -> str:
    """Return the login name of the user who runs this process."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "a person"


def descendants(pid: int) -> Iterator[int]:
    """Yield the ids of a process's children, their children, and so on."""
    pending = [pid]
    while pending:
        with suppress(OSError):
            for children_file in Path(f"/proc/{pending.pop()}/task").glob("*/children"):
                children = list(map(int, children_file.read_text().split()))
                pending += children
                yield from children


def _descendant_groups(pid: int) -> Iterator[int]:
    for child in descendants(pid):
        with suppress(OSError):
            yield os.getpgid(child)


def _signal_groups(groups: set[int], number: signal.Signals) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
