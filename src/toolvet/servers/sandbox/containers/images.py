"""Unpack images into toolvet's cache, each under the digest of its configuration.

That digest names the hash of each layer's content, which umoci verifies. Unlike the digest of a manifest, it is the
same in every engine and archive.
"""

import asyncio
import json
import shutil
import subprocess
import tempfile
from hashlib import sha256
from pathlib import Path

from filelock import AsyncFileLock

from toolvet.config.sandbox import SandboxLimits
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.process import Stdio
from toolvet.core.text import one_line
from toolvet.servers.pinning.changes import CodeChangedError, NotFetchedError
from toolvet.servers.pinning.seal import cache_folder, read_seal, require_intact, seal_folder
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.containers.archive import TAG, this_architecture, write_layout
from toolvet.servers.sandbox.containers.command import ContainerRequest
from toolvet.servers.sandbox.containers.engine import Engine, EngineImage
from toolvet.servers.sandbox.containers.image import Image
from toolvet.servers.sandbox.mounts import Mount, bind_mounts, system_mounts
from toolvet.servers.sandbox.scratch import scratch_folder

_UNPACKING_LIMITS = SandboxLimits(time_s=1800, disk_mb=32 * 1024)


async def ensure_image(request: ContainerRequest, archive: Path | None, may_pull: bool) -> Image:
    """Return the image that the command would run now. The engine pulls it only if the user agreed."""
    if archive := archive or request.archive:
        return await _from_archive(request, archive)
    engine = Engine(request.engine, request.platform)
    found = engine.find(request.image)
    if may_pull and request.pull != "never" and (found is None or request.pull == "always"):
        await asyncio.to_thread(engine.pull, request.image)
        found = engine.find(request.image)
    if found is None:
        raise UsageError(
            f"{request.engine} has no image {one_line(request.image)}. Build it, or add --download to pull it."
        )
    return await _from_engine(request, engine, found)


async def fetch_pinned_image(request: ContainerRequest, archive: Path | None, digest: str, source: str | None) -> None:
    """Unpack the image with this digest. Raises `CodeChangedError` if only another one can be had."""
    if archive or request.archive or source is None:
        image = await ensure_image(request, archive, may_pull=True)
    else:
        engine = Engine(request.engine, request.platform)
        image = await _from_engine(request, engine, await pull_if_missing(engine, source))
    if image.digest != digest:
        raise CodeChangedError([f"the image is {image.digest}, and {digest} was approved"])


async def pull_if_missing(engine: Engine, reference: str) -> EngineImage:
    if engine.find(reference) is None:
        await asyncio.to_thread(engine.pull, reference)
    if (found := engine.find(reference)) is None:
        raise IncompleteError(f"the engine pulled {one_line(reference)}, and still does not have it.")
    return found


def find_pinned_image(digest: str) -> Image:
    """Return an unpacked image. Raises `NotFetchedError` or `CodeChangedError`."""
    if (seal := read_seal(folder := _folder_of(digest))) is None:
        raise NotFetchedError("its approved image has not been unpacked on this machine")
    require_intact(folder, seal)
    return Image(folder / "rootfs", digest, None, json.loads((folder / "config.json").read_bytes()).get("config") or {})


async def _from_engine(request: ContainerRequest, engine: Engine, found: EngineImage) -> Image:
    if (image := _find_known(found.id)) is None:
        with tempfile.TemporaryDirectory(dir=_images_folder()) as folder:
            await asyncio.to_thread(engine.save, found, archive := Path(folder, "image.tar"))
            image = await _unpack(archive, request.image, found.id)
    return image._replace(source=found.source)


async def _from_archive(request: ContainerRequest, archive: Path) -> Image:
    if not archive.is_file():
        raise UsageError(f"the archive of the server's image, {archive}, does not exist.")
    status = archive.stat()
    identity = f"{archive} {request.image} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
    reference = request.image.split(":", 2)[-1] if request.archive else request.image
    return _find_known(identity) or await _unpack(archive, reference, identity)


def _find_known(identity: str) -> Image | None:
    """Return what an engine's image or an archive was unpacked to before, if that is still intact."""
    try:
        return find_pinned_image(_note_path(identity).read_text())
    except (FileNotFoundError, NotFetchedError, CodeChangedError):
        return None


async def _unpack(archive: Path, reference: str, identity: str) -> Image:
    with tempfile.TemporaryDirectory(dir=_images_folder()) as name:
        work = Path(name)
        digest = await asyncio.to_thread(write_layout, archive, reference, work / "layout")
        config = work / "layout/blobs" / digest.replace(":", "/")
        _require_runnable(config.read_bytes(), reference)
        async with AsyncFileLock(_folder_of(digest).with_suffix(".lock")):
            try:
                image = find_pinned_image(digest)
            except (NotFetchedError, CodeChangedError):
                (staging := work / "image").mkdir()
                shutil.copyfile(config, staging / "config.json")
                await _run_umoci(work)
                (work / "rootfs").rename(staging / "rootfs")
                shutil.rmtree(_folder_of(digest), ignore_errors=True)
                staging.rename(_folder_of(digest))
                await asyncio.to_thread(seal_folder, _folder_of(digest), {})
                image = find_pinned_image(digest)
    _note_path(identity).write_text(digest)
    return image


def _require_runnable(config: bytes, reference: str) -> None:
    try:
        built_for = "{os}/{architecture}".format_map(json.loads(config))
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"the image {one_line(reference)} has no valid configuration.") from None
    if built_for != (wanted := f"linux/{this_architecture()}"):
        raise UsageError(
            f"the image {one_line(reference)} is for {one_line(built_for)}, and this machine runs {wanted}."
        )


async def _run_umoci(work: Path) -> None:
    """Unpack `work/layout` to `work/rootfs`. The layers are untrusted, so umoci sees nothing else."""
    if (umoci := shutil.which("umoci")) is None:
        raise IncompleteError("toolvet unpacks images with `umoci`, which is missing. Run `apt install umoci`.")
    with scratch_folder() as scratch, tempfile.TemporaryFile() as log:
        program = Path(umoci).resolve()
        spec = bubblewrap.SandboxSpec(
            argv=[str(program), "raw", "unpack", "--rootless", "--image", f"layout:{TAG}", "rootfs"],
            env={},
            cwd=Path("/image"),
            mounts=[
                *system_mounts(scratch / "etc", b""),
                *bind_mounts([program]),
                Mount("write", Path("/image"), work),
            ],
            limits=_UNPACKING_LIMITS,
            scratch=work,
        )
        process = await bubblewrap.start(spec, Stdio(stdout=log.fileno(), stderr=log.fileno()))
        try:
            code = await process.wait()
        finally:
            await process.stop()
            # An image holds files that only root may read, and all of them now belong to the user.
            subprocess.run(["chmod", "-R", "u+rwX,a-s", work], capture_output=True)
        if code:
            log.seek(0)
            reason = process.limit_reached.detail if process.limit_reached else log.read().decode(errors="replace")
            raise IncompleteError(f"umoci could not unpack the server's image: {one_line(reason[-500:], 500)}")


def _images_folder() -> Path:
    (folder := cache_folder() / "images").mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _folder_of(digest: str) -> Path:
    return _images_folder() / Path(digest.replace(":", "-")).name


def _note_path(identity: str) -> Path:
    return _images_folder() / f"{sha256(identity.encode(errors='replace')).hexdigest()[:32]}.digest"
