"""Run a database's programs in a sandbox that has no network, and no files but the database's own.

The server under audit is the database's superuser, so it can run programs as the database does. Nothing in the
database's folder is therefore trusted.
"""

import asyncio
import os
import socket
import stat
import subprocess
from collections.abc import Sequence
from pathlib import Path

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.places import contains_shared_folder
from toolvet.core.process import Stdio
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.databases.connection import ByteStream
from toolvet.servers.sandbox.mounts import Mount, runtime_mounts, system_mounts
from toolvet.servers.sandbox.runtime import Runtime

DATA = Path("/database")
"""Where a database's programs see its folder."""


class DatabaseSandbox:
    """The sandbox of one database. Its programs share the folder `files`."""

    def __init__(self, server_program: Path, folder: Path) -> None:
        self.files = folder / "files"
        self.files.mkdir(parents=True)
        self._folder, self._log = folder, folder / "log"
        runtime = Runtime(os.defpath, folder)
        runtime.add_file(server_program)
        # An installation that was unpacked by hand keeps its libraries and templates beside `bin`.
        real = server_program.resolve()
        if real in runtime.installed and real.parent.name == "bin" and _is_installation(real.parent.parent):
            runtime.installed.update(real.parent.with_name(name) for name in ("bin", "lib", "share"))
        self._mounts = [
            *system_mounts(folder / "etc", b""),
            *runtime_mounts(runtime, []),
            Mount("write", DATA, self.files),
        ]

    async def start(self, argv: Sequence[str], stdin: int = subprocess.DEVNULL) -> bubblewrap.SandboxProcess:
        spec = bubblewrap.SandboxSpec(
            argv=argv,
            env={"PATH": os.defpath, "TMPDIR": str(DATA), "HOME": str(DATA)},
            cwd=DATA,
            mounts=self._mounts,
            limits=SandboxLimits(),
            scratch=self._folder,
            long_running=True,
        )
        with self._log.open("ab") as log:
            return await bubblewrap.start(spec, Stdio(stdin, log.fileno(), log.fileno()))

    async def run(self, argv: Sequence[str], stdin: int = subprocess.DEVNULL) -> tuple[int, str]:
        """Run a program to its end. Return its exit code, and what was logged meanwhile."""
        start = self._log.stat().st_size if self._log.exists() else 0
        process = await self.start(argv, stdin)
        try:
            return await process.wait(), self.read_log(start)
        finally:
            await process.stop()

    def read_log(self, start: int = 0) -> str:
        with self._log.open("rb") as log:
            log.seek(start)
            return log.read(2**20).decode(errors="replace")

    async def connect(self, socket_name: str) -> ByteStream:
        """Connect to a socket in the database's folder. A link is refused, since it could lead to any host socket."""
        pinned = os.open(self.files / socket_name, os.O_PATH | os.O_NOFOLLOW)
        client = socket.socket(socket.AF_UNIX)
        try:
            if not stat.S_ISSOCK(os.fstat(pinned).st_mode):
                raise ConnectionRefusedError(f"{socket_name} is not a socket")
            client.setblocking(False)
            await asyncio.get_running_loop().sock_connect(client, f"/proc/self/fd/{pinned}")
        except BaseException:
            client.close()
            raise
        finally:
            os.close(pinned)
        return ByteStream(client)


def _is_installation(prefix: Path) -> bool:
    """Tell a folder that holds one product from one such as `~/.local`, which holds the user's own data too."""
    return not contains_shared_folder(prefix) and not prefix.name.startswith(".")
