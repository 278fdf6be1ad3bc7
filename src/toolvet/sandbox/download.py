"""Let `npx` or `uvx` fetch a package once, so that it can then start with no network.

This step has the real network and no sensors, and it may run install scripts. It never starts the server itself,
and it sees none of the user's files.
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

from toolvet.config.sandbox import Limits
from toolvet.errors import IncompleteError, UsageError
from toolvet.places import DOWNLOADS, HOME
from toolvet.process import Stdio
from toolvet.sandbox import jail
from toolvet.sandbox.launch_plan import LaunchPlan
from toolvet.sandbox.mounts import Mount, runtime_mounts, shown, system_mounts, trusted_certificates
from toolvet.sandbox.runtime import Runtime
from toolvet.sandbox.scratch import scratch_folder

_CACHES = {
    "npm_config_cache": f"{DOWNLOADS}/npm",
    "npm_config_update_notifier": "false",
    "npm_config_yes": "true",
    "UV_CACHE_DIR": f"{DOWNLOADS}/uv",
    "UV_PYTHON_INSTALL_DIR": f"{DOWNLOADS}/python",
    "UV_TOOL_DIR": f"{DOWNLOADS}/tools",
}
_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
_INDEXES = ("npm_config_registry", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL")
_ROUTES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "UV_SYSTEM_CERTS", "UV_NATIVE_TLS")
_TAKES_A_VALUE = (
    *("-p", "--package", "--registry", "--from", "-w", "--with", "--python", "--index", "--index-url"),
    *("--default-index", "--extra-index-url", "--prerelease", "--exclude-newer", "-f", "--find-links"),
)
_fetched: set[Path] = set()


class Download(NamedTuple):
    """A fetched package cache, and the variables that make `npx` or `uvx` use it offline."""

    files: Path
    """The cache. It must be copied to `DOWNLOADS`, because both launchers fail on a read-only cache."""
    env: dict[str, str]


def needs_download(plan: LaunchPlan) -> bool:
    return Path(plan.argv[0]).name in ("npx", "uvx")


async def downloaded(plan: LaunchPlan, agreed: bool, limits: Limits) -> Download:
    """Return the download of a command's package.

    If the user has `agreed`, the package is fetched again, once per process. Otherwise an earlier download is required.
    Raises `OSError` if fetching fails, as starting a missing program would.
    """
    argv = _fetch_only(plan.argv)
    key = sha256(msgspec.json.encode([Path(argv[0]).name, argv[1:], *map(plan.env.get, _INDEXES)])).hexdigest()[:24]
    folder = Path(os.environ.get("TOOLVET_CACHE_DIR") or user_cache_path("toolvet")) / "downloads" / key
    if Path(argv[0]).name == "uvx":
        _add_what_uvx_runs(plan.runtime, Path(argv[0]))
    if agreed and folder not in _fetched:
        await _fetch(plan, argv, folder, limits)
        _fetched.add(folder)
    elif not folder.exists():
        raise UsageError(
            f"`{Path(argv[0]).name}` must fetch its package, and the sandbox has no network. That step may run install "
            "scripts with the real network, unobserved.\nTo agree, add --download, or `download: true` under `sandbox`."
        )
    indexes = msgspec.json.decode((folder / "indexes.json").read_bytes(), type=dict[str, str])
    return Download(folder / "files", _CACHES | indexes | _OFFLINE)


def copy_tree(source: Path, copy: Path) -> None:
    """Copy a folder, keeping links as links.

    Times are kept too, because snapshots and caches identify files by them.
    """
    done = subprocess.run(["cp", "-aT", "--reflink=auto", source, copy], capture_output=True, text=True)
    if done.returncode:
        raise IncompleteError(f"cannot prepare the sandbox's files: {done.stderr.strip()[-300:]}")


def _add_what_uvx_runs(runtime: Runtime, uvx: Path) -> None:
    """Add the programs that `uvx` needs: the `uv` beside it, `sh` for its scripts, and a Python outside any venv."""
    python = runtime.find("python3")
    for program in (uvx.resolve().with_name("uv"), "sh", python and python.resolve()):
        if program and runtime.find(str(program)):
            runtime.add_program(str(program))


def _fetch_only(argv: Sequence[str]) -> list[str]:
    """Rewrite an `npx` or `uvx` command so that it fetches the same packages but runs none of them."""
    at = 1
    while at < len(argv) - 1 and argv[at].startswith("-"):
        at += 2 if argv[at] in _TAKES_A_VALUE else 1
    flags, package = list(argv[1:at]), "".join(argv[at : at + 1])
    given = {flag.partition("=")[0] for flag in flags}
    if Path(argv[0]).name == "npx":
        return [argv[0], *flags, *([] if given & {"-p", "--package"} else ["--package", package]), "-c", "true"]
    return [argv[0], *flags, *([] if "--from" in given else ["--from", package]), "python", "-c", ""]


async def _fetch(plan: LaunchPlan, argv: list[str], folder: Path, limits: Limits) -> None:
    indexes = _indexes(plan)
    routes = {name: value for name, value in os.environ.items() if name.upper() in _ROUTES}
    with scratch_folder() as scratch, tempfile.TemporaryFile() as log:
        writable = {path: scratch / path.name for path in (DOWNLOADS, HOME, Path("/tmp"))}
        for source in writable.values():
            source.mkdir()
        mounts = [
            *system_mounts(scratch / "etc", trusted_certificates()),
            *shown([Path("/etc/resolv.conf"), Path("/etc/hosts"), *(path for path in plan.data if str(path) in argv)]),
            *(Mount("write", path, source) for path, source in writable.items()),
            *runtime_mounts(plan.runtime, []),
        ]
        env = _CACHES | indexes | routes | {"PATH": plan.runtime.path_variable}
        cell = jail.Cell(argv=argv, env=env, cwd=HOME, mounts=mounts, limits=limits, files=scratch, real_network=True)
        jailed = await jail.start(cell, Stdio(stdout=log.fileno(), stderr=log.fileno()))
        try:
            code = await jailed.wait()
        finally:
            await jailed.stop()
        if code:
            log.seek(0)
            why = jailed.excess.detail if jailed.excess else log.read().decode(errors="replace").strip()[-1000:]
            raise OSError(f"the download failed with exit code {code}. {why}".strip())
        _keep(writable[DOWNLOADS], indexes, folder)


def _indexes(plan: LaunchPlan) -> dict[str, str]:
    """Return the package index settings.

    The offline start must use the same ones as the fetch, or it misses the cache.
    """
    settings = {name.upper(): value for name, value in {**os.environ, **plan.env}.items()}
    indexes = {name: settings[name.upper()] for name in _INDEXES if name.upper() in settings}
    npm = Path(plan.argv[0]).with_name("npm")
    if Path(plan.argv[0]).name == "npx" and "npm_config_registry" not in indexes and npm.exists():
        env = os.environ | {"PATH": plan.runtime.path_variable}
        asked = subprocess.run([npm, "config", "get", "registry"], env=env, capture_output=True, text=True)
        indexes |= {"npm_config_registry": asked.stdout.strip()} if asked.returncode == 0 else {}
    return indexes


def _keep(files: Path, indexes: dict[str, str], folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        draft = folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        copy_tree(files, draft / "files")
        (draft / "indexes.json").write_bytes(msgspec.json.encode(indexes))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
