"""Run the commands that fetch and install a server's packages.

They have the real network, and they may run install scripts, whose system calls are recorded. They see none of the
user's files but copies of those that the server's command names as packages.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.places import DOWNLOADS, HOME, contains_shared_folder, path_under_root
from toolvet.core.process import Command, Stdio, launch
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.authorities import AUTHORITY_VARIABLES
from toolvet.servers.sandbox.copying import Copier
from toolvet.servers.sandbox.mounts import Mount, bind_mounts, runtime_mounts, system_mounts, trusted_certificates
from toolvet.servers.sandbox.runtime import Runtime
from toolvet.servers.sandbox.sensors.install_scripts import InstallRecord, InstallRecorder
from toolvet.servers.sandbox.sensors.tracer import SyscallSensor

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "UV_SYSTEM_CERTS", "UV_NATIVE_TLS")
_MAX_OUTPUT_CHARS = 1000


class BareInstaller:
    """Installs with the user's own rights, for a server that will run with them too."""

    record: InstallRecord | None = None
    """What the install scripts did, if that was observed."""

    def __init__(self, scratch: Path, runtime: Runtime, indexes: Mapping[str, str]) -> None:
        self.files = self.root = scratch / "packages"
        self.files.mkdir()
        self._scratch = scratch
        self._env = {name: value for name, value in os.environ.items() if name.upper() in _PROXY_VARIABLES}
        self._env |= {**indexes, "npm_config_update_notifier": "false", "PATH": runtime.path_variable}

    async def run(self, argv: Sequence[str | Path], cwd: Path | None = None) -> None:
        with tempfile.TemporaryFile() as log:
            failure = await self._run(list(map(str, argv)), cwd, Stdio(stdout=log.fileno(), stderr=log.fileno()))
            if failure:
                log.seek(0)
                output = log.read().decode(errors="replace").strip()[-_MAX_OUTPUT_CHARS:]
                raise OSError(f"the download failed {failure}. {output}".strip())

    async def _run(self, argv: list[str], cwd: Path | None, stdio: Stdio) -> str | None:
        """Run a command, and say how it failed, if it did."""
        authorities = {name: os.environ[name] for name in AUTHORITY_VARIABLES if name in os.environ}
        process = await launch(Command(argv, self._env | authorities, cwd or self.files), stdio)
        try:
            return f"with exit code {code}" if (code := await process.wait()) else None
        finally:
            await process.stop()


class SandboxedInstaller(BareInstaller):
    """Installs in a sandbox, under the sensor for install scripts."""

    def __init__(
        self, scratch: Path, runtime: Runtime, indexes: Mapping[str, str], inputs: Sequence[Path], limits: SandboxLimits
    ) -> None:
        super().__init__(scratch, runtime, indexes)
        self.root, self._limits = DOWNLOADS, limits
        self._env |= {
            "npm_config_cache": f"{DOWNLOADS}/npm",
            "UV_CACHE_DIR": f"{DOWNLOADS}/uv",
            "UV_PYTHON_INSTALL_DIR": f"{DOWNLOADS}/python",
        }
        empty = [Mount("write", path, Path(tempfile.mkdtemp(dir=scratch))) for path in (HOME, Path("/tmp"))]
        self._mounts = [
            *system_mounts(scratch / "etc", trusted_certificates()),
            *bind_mounts([Path("/etc/resolv.conf"), Path("/etc/hosts")]),
            *empty,
            Mount("write", DOWNLOADS, self.files),
            *self._copy_inputs([path for path in inputs if path.exists()]),
            *runtime_mounts(runtime, []),
        ]

    def _copy_inputs(self, paths: Sequence[Path]) -> list[Mount]:
        """Copy the user's packages, because a build writes in its package's folder."""
        if wide := [path for path in paths if contains_shared_folder(path)]:
            raise OSError(
                f"{wide[0]} is too wide for a package: it may hold private files. Give it a folder of its own"
            )
        bulky = [folder / name for folder in paths for name in ("node_modules", "venv", ".git")]
        copier = Copier(self._scratch / "inputs", self._limits.disk_mb, bulky)
        for path in paths:
            if not copier.copy_sources(path):
                copier.copy_data(path)
        return [Mount("write", path, path_under_root(copier.root, path)) for path in paths]

    async def _run(self, argv: list[str], cwd: Path | None, stdio: Stdio) -> str | None:
        spec = bubblewrap.SandboxSpec(
            argv=argv,
            env=self._env,
            cwd=cwd or HOME,
            mounts=self._mounts,
            limits=self._limits,
            scratch=self._scratch,
            real_network=True,
        )
        recorder = InstallRecorder()
        with SyscallSensor(self._scratch / os.urandom(4).hex(), recorder) as sensor:
            process = await bubblewrap.start(spec, stdio, tracer=sensor.command)
            try:
                code = await process.wait()
            finally:
                await process.stop()
            sensor.drain()
            self.record = recorder.summarize(sensor.take_events()).after(self.record)
        limit = f" ({process.limit_reached.detail})" if process.limit_reached else ""
        return f"with exit code {code}{limit}" if code else None
