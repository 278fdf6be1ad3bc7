"""Let `npx` or `uvx` fetch a package once, so that it can then start with no network.

This step has the real network, and it may run install scripts, whose system calls are recorded. It never starts the
server itself, and it sees none of the user's files.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock
from platformdirs import user_cache_path

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.package_runners import parse_runner_command
from toolvet.core.places import DOWNLOADS, HOME
from toolvet.core.process import Stdio
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.mounts import Mount, bind_mounts, runtime_mounts, system_mounts, trusted_certificates
from toolvet.servers.sandbox.runtime import Runtime
from toolvet.servers.sandbox.scratch import scratch_folder
from toolvet.servers.sandbox.sensors.install_scripts import InstallRecord, InstallRecorder
from toolvet.servers.sandbox.sensors.tracer import SyscallSensor

_CACHE_ENV = {
    "npm_config_cache": f"{DOWNLOADS}/npm",
    "npm_config_update_notifier": "false",
    "npm_config_yes": "true",
    "UV_CACHE_DIR": f"{DOWNLOADS}/uv",
    "UV_PYTHON_INSTALL_DIR": f"{DOWNLOADS}/python",
    "UV_TOOL_DIR": f"{DOWNLOADS}/tools",
}
_OFFLINE_ENV = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
_INDEX_VARIABLES = ("npm_config_registry", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "UV_SYSTEM_CERTS", "UV_NATIVE_TLS")
_fetched: set[Path] = set()


class Download(NamedTuple):
    """A fetched package cache, and the variables that make `npx` or `uvx` use it offline."""

    files: Path
    """The cache. It must be copied to `DOWNLOADS`, because both launchers fail on a read-only cache."""
    env: dict[str, str]
    install: InstallRecord | None
    """What install scripts did. None if the cache holds no record of that."""


def needs_download(plan: LaunchPlan) -> bool:
    return Path(plan.argv[0]).name in ("npx", "uvx")


async def ensure_download(plan: LaunchPlan, agreed: bool, limits: SandboxLimits) -> Download:
    """Return the download of a command's package.

    If the user has `agreed`, the package is fetched again, once per process. Otherwise an earlier download is required.
    Raises `OSError` if fetching fails, as starting a missing program would.
    """
    argv = _fetch_only_command(plan.argv)
    key = sha256(msgspec.json.encode([Path(argv[0]).name, argv[1:], *map(plan.env.get, _INDEX_VARIABLES)])).hexdigest()[
        :24
    ]
    folder = Path(os.environ.get("TOOLVET_CACHE_DIR") or user_cache_path("toolvet")) / "downloads" / key
    if Path(argv[0]).name == "uvx":
        _add_uvx_programs(plan.runtime, Path(argv[0]))
    if agreed and folder not in _fetched:
        await _fetch(plan, argv, folder, limits)
        _fetched.add(folder)
    elif not folder.exists():
        raise UsageError(
            f"`{Path(argv[0]).name}` must fetch its package, and the sandbox has no network. That step may run install "
            "scripts with the real network.\nTo agree, add --download, or `download: true` under `sandbox`."
        )
    indexes = msgspec.json.decode((folder / "indexes.json").read_bytes(), type=dict[str, str])
    record = folder / "install.json"
    install = msgspec.json.decode(record.read_bytes(), type=InstallRecord) if record.exists() else None
    return Download(folder / "files", _CACHE_ENV | indexes | _OFFLINE_ENV, install)


def copy_tree(source: Path, copy: Path) -> None:
    """Copy a folder, keeping links as links.

    Times are kept too, because snapshots and caches identify files by them.
    """
    completed = subprocess.run(["cp", "-aT", "--reflink=auto", source, copy], capture_output=True, text=True)
    if completed.returncode:
        raise IncompleteError(f"cannot prepare the sandbox's files: {completed.stderr.strip()[-300:]}")


def _add_uvx_programs(runtime: Runtime, uvx: Path) -> None:
    """Add the programs that `uvx` needs: the `uv` beside it, `sh` for its scripts, and a Python outside any venv."""
    python = runtime.find("python3")
    for program in (uvx.resolve().with_name("uv"), "sh", python and python.resolve()):
        if program and runtime.find(str(program)):
            runtime.add_program(str(program))


def _fetch_only_command(argv: Sequence[str]) -> list[str]:
    """Rewrite an `npx` or `uvx` command so that it fetches the same packages but runs none of them."""
    if (command := parse_runner_command(argv)) is None or command.package is None:
        raise UsageError(f"`{Path(argv[0]).name}` is given no package to run. Check the server's `args`.")
    if command.registry == "npm":
        package = [] if command.package_option else ["--package", command.package]
        return command.without("-c", "--call")._replace(rest=[*package, "-c", "true"]).argv
    package = [] if command.package_option else ["--from", command.package]
    return command._replace(rest=[*package, "python", "-c", ""]).argv


async def _fetch(plan: LaunchPlan, argv: list[str], folder: Path, limits: SandboxLimits) -> None:
    indexes = _index_settings(plan)
    proxy_env = {name: value for name, value in os.environ.items() if name.upper() in _PROXY_VARIABLES}
    with scratch_folder() as scratch, tempfile.TemporaryFile() as log:
        writable = {path: scratch / path.name for path in (DOWNLOADS, HOME, Path("/tmp"))}
        for source in writable.values():
            source.mkdir()
        mounts = [
            *system_mounts(scratch / "etc", trusted_certificates()),
            *bind_mounts(
                [Path("/etc/resolv.conf"), Path("/etc/hosts"), *(path for path in plan.data_paths if str(path) in argv)]
            ),
            *(Mount("write", path, source) for path, source in writable.items()),
            *runtime_mounts(plan.runtime, []),
        ]
        env = _CACHE_ENV | indexes | proxy_env | {"PATH": plan.runtime.path_variable}
        spec = bubblewrap.SandboxSpec(
            argv=argv, env=env, cwd=HOME, mounts=mounts, limits=limits, scratch=scratch, real_network=True
        )
        recorder = InstallRecorder()
        with SyscallSensor(scratch / "strace", recorder) as sensor:
            stdio = Stdio(stdout=log.fileno(), stderr=log.fileno())
            process = await bubblewrap.start(spec, stdio, tracer=sensor.command)
            try:
                code = await process.wait()
            finally:
                await process.stop()
            sensor.drain()
            install = recorder.summarize(sensor.take_events())
        if code:
            log.seek(0)
            reason = (
                process.limit_reached.detail
                if process.limit_reached
                else log.read().decode(errors="replace").strip()[-1000:]
            )
            raise OSError(f"the download failed with exit code {code}. {reason}".strip())
        _store_in_cache(writable[DOWNLOADS], indexes, install, folder)


def _index_settings(plan: LaunchPlan) -> dict[str, str]:
    """Return the package index settings.

    The offline start must use the same ones as the fetch, or it misses the cache.
    """
    settings = {name.upper(): value for name, value in {**os.environ, **plan.env}.items()}
    indexes = {name: settings[name.upper()] for name in _INDEX_VARIABLES if name.upper() in settings}
    npm = Path(plan.argv[0]).with_name("npm")
    if Path(plan.argv[0]).name == "npx" and "npm_config_registry" not in indexes and npm.exists():
        env = os.environ | {"PATH": plan.runtime.path_variable}
        completed = subprocess.run([npm, "config", "get", "registry"], env=env, capture_output=True, text=True)
        indexes |= {"npm_config_registry": completed.stdout.strip()} if completed.returncode == 0 else {}
    return indexes


def _store_in_cache(files: Path, indexes: dict[str, str], install: InstallRecord, folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        staging = folder.with_suffix(".new")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        copy_tree(files, staging / "files")
        (staging / "indexes.json").write_bytes(msgspec.json.encode(indexes))
        (staging / "install.json").write_bytes(msgspec.json.encode(install))
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
