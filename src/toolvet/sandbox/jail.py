"""Start one program under bubblewrap, and stop it together with every process that it started."""

import asyncio
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from toolvet.config.sandbox import Limits
from toolvet.places import HOME
from toolvet.process import GRACE_S, ProcessGroup, Stdio, descendants
from toolvet.sandbox import pidfd
from toolvet.sandbox.guard import guard
from toolvet.sandbox.limits import first_excess
from toolvet.sandbox.mounts import CERTIFICATES, Mount, in_order, without_our_state
from toolvet.sandbox.network import Network, readable
from toolvet.trace.sensor_events import LimitReached

# Even root must drop its capabilities, or it could remount a read-only folder.
_WALLS = (
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--hostname", "workstation", "--die-with-parent", "--new-session"),
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)
_ENVIRONMENT = {
    "HOME": str(HOME),
    "USER": "user",
    "LOGNAME": "user",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
} | dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"], str(CERTIFICATES))


@dataclass(frozen=True, kw_only=True)
class Cell:
    """Everything that bubblewrap needs to run one program: its command, mounts and limits."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    mounts: Sequence[Mount]
    limits: Limits
    files: Path
    """The scratch folder whose growth counts as use of the disk."""
    lasting: bool = False
    """Whether the program works on real files for an open-ended time. If so, it has no time or file size limit."""
    may_fork: bool = True
    real_network: bool = False


class Jailed(ProcessGroup):
    """A program that runs under bubblewrap, and is killed if it exceeds a limit."""

    excess: LimitReached | None = None
    _first: int | None = None
    """A pidfd of the namespace's first process. When that ends, the kernel kills all others, daemons too."""
    _keeper: "asyncio.Task[None] | None" = None
    afterwards: AsyncExitStack | None = None
    """Resources to close after the program has stopped."""

    def keep(self, pid: int, cell: Cell) -> None:
        """Take control of the sandbox's first process, and start to enforce the limits on it."""
        self._first, self._inner_group = pidfd.open_process(pid), pid
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        if not cell.lasting:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (cell.limits.disk_mb * 2**20,) * 2)
        self._keeper = asyncio.create_task(self._hold_to_limits(pid, cell))

    def processes(self) -> set[int]:
        return set(descendants(self._inner_group)) if self._first is not None else set()

    def ask_to_end(self) -> None:
        if self._first is not None and self.running:
            with suppress(ProcessLookupError):
                os.killpg(self._inner_group, signal.SIGTERM)

    async def stop(self) -> None:
        try:
            if self._first is not None:
                self.ask_to_end()
                await self._wait_a_while()
                self._kill()
                await self._wait_a_while()  # For strace to write its last lines.
        finally:
            self._kill()
            if self._keeper:
                self._keeper.cancel()
            await super().stop()
            if self.afterwards:
                await self.afterwards.aclose()

    async def _wait_a_while(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), GRACE_S)

    async def _hold_to_limits(self, pid: int, cell: Cell) -> None:
        self.excess = await first_excess(pid, cell.files, cell.limits, timed=not cell.lasting)
        self._kill()

    def _kill(self) -> None:
        first, self._first = self._first, None
        if first is not None:
            with suppress(ProcessLookupError):
                pidfd.kill(first)
            os.close(first)


async def start(cell: Cell, stdio: Stdio, network: Network | None = None, tracer: Sequence[str] = ()) -> Jailed:
    """Start a program in a sandbox. bubblewrap holds the program back until its limits and its network are in place."""
    with ExitStack() as ours:
        with ExitStack() as theirs:
            told, info = _pipe(ours, theirs)
            block, release = _pipe(theirs, ours)
            rules = _nameless_file(guard(cell.may_fork), theirs)
            options = [*_options(cell), "--info-fd", str(info), "--block-fd", str(block), "--seccomp", str(rules)]
            # The options go in a file. On the command line other users could read the secrets, and in
            # bubblewrap's own environment LD_PRELOAD would act outside the sandbox.
            arguments = _nameless_file(b"".join(os.fsencode(option) + b"\0" for option in options), theirs)
            argv = [*tracer, shutil.which("bwrap") or "bwrap", "--args", str(arguments), "--", *cell.argv]
            passed = (info, block, rules, arguments)
            child = subprocess.Popen(argv, env={}, cwd="/", pass_fds=passed, start_new_session=True, **stdio._asdict())
        jailed = Jailed(child)
        try:
            if pid := await _first_process(told):
                jailed.keep(pid, cell)
                if network:
                    await network.attach(pid)
                with suppress(BrokenPipeError):  # bubblewrap failed, and has written the reason to stderr.
                    os.write(release, b"go")
        except BaseException:
            await jailed.stop()
            raise
        return jailed


def _options(cell: Cell) -> list[str]:
    mounts = in_order(without_our_state(cell.mounts))
    read_only = [*(str(mount.path) for mount in mounts if mount.kind == "empty"), "/dev", "/"]
    return [
        *_WALLS,
        *["--share-net"] * cell.real_network,
        *(word for mount in mounts for word in mount.arguments()),
        *(word for path in read_only for word in ("--remount-ro", path)),
        *(word for name, value in {**_ENVIRONMENT, **cell.env}.items() for word in ("--setenv", name, value)),
        *("--chdir", str(cell.cwd)),
    ]


async def _first_process(told: int) -> int | None:
    """Read the id of the sandbox's first process from bubblewrap's JSON, or return None if bubblewrap failed.

    strace keeps the pipe open, so reading stops at the end of the JSON object and not at the end of the file.
    """
    text = b""
    while not text.rstrip().endswith(b"}"):
        await readable(told)
        if not (chunk := os.read(told, 4096)):
            return None
        text += chunk
    return int(json.loads(text)["child-pid"])


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _nameless_file(content: bytes, owner: ExitStack) -> int:
    descriptor = owner.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
    os.pwrite(descriptor, content, 0)
    return descriptor
