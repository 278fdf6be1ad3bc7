"""Give a confined server the packages or the image that its approval pins."""

import asyncio
from dataclasses import replace
from pathlib import Path

from toolvet.servers.sandbox.confined.access import Confinement
from toolvet.servers.sandbox.containers.image import Container
from toolvet.servers.sandbox.containers.images import ensure_image, find_pinned_image
from toolvet.servers.sandbox.download import copy_tree, ensure_download, find_pinned_download
from toolvet.servers.sandbox.launch_plan import LaunchPlan


async def use_fetched_code(plan: LaunchPlan, confinement: Confinement, scratch: Path) -> Path | None:
    """Complete the plan of a launcher or a container, and return the copy of the packages, if it has any."""
    pin = confinement.code
    if (container := plan.container_request) and pin and pin.image:
        plan.use_image(await asyncio.to_thread(find_pinned_image, pin.image))
    elif container:
        plan.use_image(await ensure_image(container, confinement.image_archive, may_pull=False))
    if plan.request is None:
        return None
    if pin:
        download = await asyncio.to_thread(find_pinned_download, plan, pin.packages)
    else:
        download = await ensure_download(plan, agreed=False, limits=confinement.limits)
    await asyncio.to_thread(copy_tree, download.files, scratch / "downloads")
    plan.use_download(download.files)
    return scratch / "downloads"


def confine_to_volumes(confinement: Confinement, container: Container) -> Confinement:
    """Return the confinement of a container, which gets its volumes and none of the user's other folders."""
    volumes = [volume for volume in container.volumes if confinement.allow_named_paths]
    if missing := [volume.source for volume in volumes if volume.source and not volume.source.exists()]:
        raise OSError(f"the volume {missing[0]} does not exist. Create it, or correct the server's `args`")
    return replace(
        confinement,
        has_workspace=False,
        write=[source for source, _, is_read_only in volumes if source and not is_read_only],
        read=[source for source, _, is_read_only in volumes if source and is_read_only],
    )
