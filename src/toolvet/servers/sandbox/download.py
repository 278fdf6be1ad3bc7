"""Keep the packages of a launcher such as `npx` in toolvet's cache, so that the server can start with no network.

Each set of packages has a folder of its own, so a new download never replaces one that an approval pins. A link that
is named after the command leads to the latest.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.places import absolute
from toolvet.servers.pinning.changes import CodeChangedError, NotFetchedError, describe_package_changes
from toolvet.servers.pinning.seal import cache_folder, read_seal, require_intact, seal_folder
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.launchers.installer import BareInstaller, SandboxedInstaller
from toolvet.servers.sandbox.scratch import scratch_folder
from toolvet.servers.sandbox.sensors.install_scripts import InstallRecord

_INDEX_VARIABLES = ("npm_config_registry", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL")
_INSTALLER_CACHES = ("npm/_cacache", "npm/_logs", "uv")
_fetched: set[Path] = set()


class Download(NamedTuple):
    """The installed packages of one command."""

    files: Path
    """The installation. A sandbox gets a copy of it at `DOWNLOADS`, because servers write beside their code."""
    packages: dict[str, str] | None
    """What is installed, in the form of `CodePin.packages`. None if the download has no seal."""
    install: InstallRecord | None
    """What install scripts did. None if the cache holds no record of that."""


async def ensure_download(plan: LaunchPlan, agreed: bool, limits: SandboxLimits) -> Download:
    """Return the latest download of a command's packages.

    If the user has `agreed`, they are fetched again, once per process. Otherwise an earlier download is required.
    Raises `OSError` if fetching fails, as starting a missing program would.
    """
    assert plan.request
    latest = _latest_folder(plan)
    if agreed and latest not in _fetched:
        await fetch_packages(plan, {}, limits)
        _fetched.add(latest)
    elif not latest.exists():
        raise UsageError(
            f"`{plan.request.launcher}` must fetch its package, and the sandbox has no network. That step may run "
            "install scripts with the real network.\nTo agree, add --download, or `download: true` under `sandbox`."
        )
    try:
        return _open(latest.resolve())
    except CodeChangedError as error:
        raise UsageError(
            f"the server's packages were altered in toolvet's cache: {error}.\nAdd --download to fetch them again."
        ) from None


def find_pinned_download(plan: LaunchPlan, pinned: Mapping[str, str]) -> Download:
    """Return the download of exactly these packages. Raises `NotFetchedError` or `CodeChangedError`."""
    folder = _folder_of(plan, pinned)
    if not folder.exists() or (download := _open(folder)).packages is None:
        where = "for this checkout" if plan.request and plan.request.local_paths else "on this machine"
        raise NotFetchedError(f"its approved packages have not been fetched {where}")
    return download


async def fetch_packages(plan: LaunchPlan, pinned: Mapping[str, str], limits: SandboxLimits | None) -> None:
    """Fetch the `pinned` packages, or the newest if none are pinned. Without `limits` this happens in no sandbox.

    Raises `CodeChangedError`, before anything is installed, if the command needs a package that is not pinned.
    """
    request, runtime, indexes = plan.request, plan.new_runtime(), _index_settings(plan)
    assert request
    request.add_installer(runtime)
    with scratch_folder() as scratch:
        installer = (
            SandboxedInstaller(scratch, runtime, indexes, request.local_paths, limits)
            if limits
            else BareInstaller(scratch, runtime, indexes)
        )
        packages = await request.resolve(installer, pinned)
        if pinned and (changes := [*describe_package_changes(pinned, packages)]):
            raise CodeChangedError(changes)
        await request.install(installer)
        _store(plan, installer, dict(pinned) or packages, is_latest=not pinned)


def copy_tree(source: Path, copy: Path) -> None:
    """Copy a folder, keeping links as links.

    Times are kept too, because snapshots and caches identify files by them.
    """
    options = ["-aT", "--reflink=auto"] if os.uname().sysname == "Linux" else ["-a"]
    completed = subprocess.run(["cp", *options, source, copy], capture_output=True, text=True)
    if completed.returncode:
        raise IncompleteError(f"cannot prepare the sandbox's files: {completed.stderr.strip()[-300:]}")


def _latest_folder(plan: LaunchPlan) -> Path:
    assert plan.request
    parts = [plan.request.launcher.split()[0], plan.request.identity, *map(plan.env.get, _INDEX_VARIABLES)]
    return cache_folder() / "downloads" / sha256(msgspec.json.encode(parts)).hexdigest()[:24]


def _folder_of(plan: LaunchPlan, packages: Mapping[str, str]) -> Path:
    latest, digest = _latest_folder(plan), sha256(msgspec.json.encode(packages, order="sorted")).hexdigest()
    return latest.with_name(f"{latest.name}-{digest[:32]}")


def _open(folder: Path) -> Download:
    if seal := read_seal(folder / "files"):
        require_intact(folder / "files", seal)
    record = folder / "install.json"
    install = msgspec.json.decode(record.read_bytes(), type=InstallRecord | None) if record.exists() else None
    return Download(folder / "files", seal.packages if seal else None, install)


def _index_settings(plan: LaunchPlan) -> dict[str, str]:
    """Return the user's choice of registries, which a sandbox cannot read from the user's files."""
    assert plan.request
    settings = {name.upper(): value for name, value in {**os.environ, **plan.env}.items()}
    indexes = {name: settings[name.upper()] for name in _INDEX_VARIABLES if name.upper() in settings}
    # This npm runs in no sandbox, so it is the user's own, and never one that the project names.
    if plan.request.registry == "npm" and "npm_config_registry" not in indexes and (npm := shutil.which("npm")):
        completed = subprocess.run([npm, "config", "get", "registry"], capture_output=True, text=True)
        indexes |= {"npm_config_registry": completed.stdout.strip()} if completed.returncode == 0 else {}
    return indexes


def _make_links_movable(files: Path, root: Path) -> None:
    """Make the links within an installation relative, and those that leave it absolute. It was made at `root`."""
    for parent, folders, names in os.walk(files):
        seen = root / Path(parent).relative_to(files)
        for link in filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *names))):
            target = absolute(link.readlink(), seen)
            link.unlink()
            link.symlink_to(os.path.relpath(target, seen) if target.is_relative_to(root) else target)


def _store(plan: LaunchPlan, installer: BareInstaller, packages: dict[str, str], is_latest: bool) -> None:
    latest, folder = _latest_folder(plan), _folder_of(plan, packages)
    for cache in (installer.files / name for name in _INSTALLER_CACHES):
        if cache.resolve() == cache:  # An install script may have left a link.
            shutil.rmtree(cache, ignore_errors=True)
    _make_links_movable(installer.files, installer.root)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(latest.with_suffix(".lock")):
        staging = folder.with_suffix(".new")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        copy_tree(installer.files, staging / "files")
        (staging / "install.json").write_bytes(msgspec.json.encode(installer.record))
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
        seal_folder(folder / "files", packages)
        if is_latest or not latest.exists():
            shutil.rmtree(latest, ignore_errors=True)  # Earlier releases kept the download itself here.
            latest.unlink(missing_ok=True)
            latest.symlink_to(folder.name)
