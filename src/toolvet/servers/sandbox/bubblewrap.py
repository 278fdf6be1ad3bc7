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

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.places import HOME
from toolvet.core.process import GRACE_S, ProcessGroup, Stdio, descendants
from toolvet.core.timeouts import wait_for
from toolvet.core.trace.sensor_events import LimitReached
from toolvet.servers.sandbox import pidfd
from toolvet.servers.sandbox.authorities import AUTHORITY_VARIABLES
from toolvet.servers.sandbox.limits import wait_for_limit
from toolvet.servers.sandbox.mounts import CERTIFICATES, Mount, hide_state_folder, sort_mounts
from toolvet.servers.sandbox.network import Network, wait_readable
from toolvet.servers.sandbox.seccomp_filter import build_seccomp_filter

# Even root must drop its capabilities, or it could remount a read-only folder.
_ISOLATION_OPTIONS = (
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--hostname", "workstation", "--die-with-parent", "--new-session"),
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)
_BASE_ENV = {
    "HOME": str(HOME),
    "USER": "user",
    "LOGNAME": "user",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
} | dict.fromkeys(AUTHORITY_VARIABLES, str(CERTIFICATES))


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """Everything that bubblewrap needs to run one program: its command, mounts and limits."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    mounts: Sequence[Mount]
    limits: SandboxLimits
    scratch: Path
    """The scratch folder whose growth counts as use of the disk."""
    long_running: bool = False
    """Whether the program works on real files for an open-ended time. If so, it has no time or file size limit."""
    traced_calls: tuple[str, ...] = ()
    """The system calls that stop for the supervisor. Without one they would fail."""
    real_network: bool = False


class SandboxProcess(ProcessGroup):
    """A program that runs under bubblewrap, and is killed if it exceeds a limit."""

    limit_reached: LimitReached | None = None
    _init_pidfd: int | None = None
    """A pidfd of the namespace's first process. When that ends, the kernel kills all others, daemons too."""
    _limit_task: "asyncio.Task[None] | None" = None
    cleanup: AsyncExitStack | None = None
    """Resources to close after the program has stopped."""

    def supervise(self, pid: int, spec: SandboxSpec) -> None:
        """Take control of the sandbox's first process, and start to enforce the limits on it."""
        self._init_pidfd, self._inner_group = pidfd.open_process(pid), pid
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        if not spec.long_running:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (spec.limits.disk_mb * 2**20,) * 2)
        self._limit_task = asyncio.create_task(self._enforce_limits(pid, spec))

    def processes(self) -> set[int]:
        return set(descendants(self._inner_group)) if self._init_pidfd is not None else set()

    def terminate(self) -> None:
        if self._init_pidfd is not None and self.running:
            with suppress(ProcessLookupError):
                os.killpg(self._inner_group, signal.SIGTERM)

    async def stop(self) -> None:
        try:
            if self._init_pidfd is not None:
                self.terminate()
                await self._wait_grace_period()
                self.kill()
                await self._wait_grace_period()  # For strace to write its last lines.
        finally:
            self.kill()
            if self._limit_task:
                self._limit_task.cancel()
            await super().stop()
            if self.cleanup:
                await self.cleanup.aclose()

    async def _wait_grace_period(self) -> None:
        with suppress(TimeoutError):
            await wait_for(self.wait(), GRACE_S)

    async def _enforce_limits(self, pid: int, spec: SandboxSpec) -> None:
        self.limit_reached = await wait_for_limit(pid, spec.scratch, spec.limits, has_time_limit=not spec.long_running)
        self.kill()

    def kill(self) -> None:
        """End every process in the sandbox at once."""
        init_pidfd, self._init_pidfd = self._init_pidfd, None
        if init_pidfd is not None:
            with suppress(ProcessLookupError):
                pidfd.kill(init_pidfd)
            os.close(init_pidfd)


async def start(
    spec: SandboxSpec,
    stdio: Stdio,
    network: Network | None = None,
    tracer: Sequence[str] = (),
    tracer_fds: Sequence[int] = (),
) -> SandboxProcess:
    """Start a program in a sandbox. bubblewrap holds the program back until its limits and its network are in place."""
    with ExitStack() as parent_fds:
        with ExitStack() as child_fds:
            info_reader, info_fd = _open_pipe(parent_fds, child_fds)
            block_fd, release_fd = _open_pipe(child_fds, parent_fds)
            seccomp_fd = _anonymous_file(build_seccomp_filter(spec.traced_calls), child_fds)
            options = [
                *_build_options(spec),
                "--info-fd",
                str(info_fd),
                "--block-fd",
                str(block_fd),
                "--seccomp",
                str(seccomp_fd),
            ]
            # The options go in a file. On the command line other users could read the secrets, and in
            # bubblewrap's own environment LD_PRELOAD would act outside the sandbox.
            args_fd = _anonymous_file(b"".join(os.fsencode(option) + b"\0" for option in options), child_fds)
            argv = [*tracer, shutil.which("bwrap") or "bwrap", "--args", str(args_fd), "--", *spec.argv]
            pass_fds = (info_fd, block_fd, seccomp_fd, args_fd, *tracer_fds)
            child = subprocess.Popen(
                argv, env={}, cwd="/", pass_fds=pass_fds, start_new_session=True, **stdio._asdict()
            )
        process = SandboxProcess(child)
        try:
            if pid := await _read_init_pid(info_reader):
                process.supervise(pid, spec)
                if network:
                    await network.attach(pid)
                with suppress(BrokenPipeError):  # bubblewrap failed, and has written the reason to stderr.
                    os.write(release_fd, b"go")
        except BaseException:
            await process.stop()
            raise
        return process


def _build_options(spec: SandboxSpec) -> list[str]:
    mounts = sort_mounts(hide_state_folder(spec.mounts))
    read_only = [*(str(mount.path) for mount in mounts if mount.kind in ("empty", "closed", "sealed")), "/dev", "/"]
    return [
        *_ISOLATION_OPTIONS,
        *["--share-net"] * spec.real_network,
        *(arg for mount in mounts for arg in mount.arguments()),
        *(arg for path in read_only for arg in ("--remount-ro", path)),
        *(arg for name, value in {**_BASE_ENV, **spec.env}.items() for arg in ("--setenv", name, value)),
        *("--chdir", str(spec.cwd)),
    ]


async def _read_init_pid(info_reader: int) -> int | None:
    """Read the id of the sandbox's first process from bubblewrap's JSON, or return None if bubblewrap failed.

    strace keeps the pipe open, so reading stops at the end of the JSON object and not at the end of the file.
    """
    text = b""
    while not text.rstrip().endswith(b"}"):
        await wait_readable(info_reader)
        if not (chunk := os.read(info_reader, 4096)):
            return None
        text += chunk
    return int(json.loads(text)["child-pid"])


def _open_pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _anonymous_file(content: bytes, owner: ExitStack) -> int:
    descriptor = owner.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
    os.pwrite(descriptor, content, 0)
    return descriptor
