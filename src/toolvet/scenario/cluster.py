"""Run trials on Dask's workers. Each gets a copy of the project's folder, and sends back each trial's trace.

Dask runs a task again when its worker dies. That is safe, because a trial starts from fresh state and counts only
when its result arrives.
"""

import asyncio
import io
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.places import is_private_name
from toolvet.scenario.local import TrialExecutor
from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.trial import TrialResult, run_trial

MAX_PROJECT_BYTES = 256 * 2**20
_CONNECT_TIMEOUT_S = 30
_EXCLUDED_NAMES = (".git", ".venv", "venv", "node_modules", "__pycache__", ".cache")


def cluster_executor(address: str, folder: Path, jobs: int | None = None) -> TrialExecutor:
    """Make an executor that runs trials through the Dask scheduler at `address`."""
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise UsageError('--cluster needs Dask. Install "toolvet[cluster]", here and on the workers.') from None
    return partial(_execute, address, folder, jobs)


async def _execute(
    address: str, folder: Path, jobs: int | None, specs: Iterable[TrialSpec], on_result: Callable[[TrialResult], None]
) -> None:
    import distributed

    dask: Any = distributed
    name, archive = f"toolvet-{os.urandom(6).hex()}", _pack_folder(folder)
    try:
        client = await dask.Client(address, asynchronous=True, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise IncompleteError(f"there is no Dask scheduler at {address}: {error}") from None

    class ProjectCopyPlugin(dask.WorkerPlugin):  # type: ignore[misc]
        """Unpacks the project's folder on each worker, including workers that join later."""

        def setup(self, worker: Any) -> None:
            self.copy = tempfile.TemporaryDirectory(prefix="toolvet-project-", dir=worker.local_directory)
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                # Python has no filters before 3.11.4. The archive comes from the client, which runs code here anyway.
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)
                tar.extractall(self.copy.name)

        def teardown(self, worker: Any) -> None:
            self.copy.cleanup()

    pending, shared_lock = iter(specs), asyncio.Lock()

    async def run_pending() -> None:
        for spec in pending:
            _require_sendable(spec, folder)
            async with shared_lock if spec.resolved.shares_a_server else nullcontext():
                on_result(await client.submit(_run_on_worker, spec, name, pure=False))

    try:
        await client.register_plugin(ProjectCopyPlugin(), name=name)
        await client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
        threads = sum((await client.nthreads()).values())
        async with asyncio.TaskGroup() as workers:
            for _ in range(jobs or 2 * threads):
                workers.create_task(run_pending())
        await client.unregister_worker_plugin(name)
    except* UsageError as errors:
        raise errors.exceptions[0] from None
    except* Exception as errors:
        raise IncompleteError(
            f"the cluster failed: {errors.exceptions[0]!r}. Use `--resume latest` to continue the run."
        ) from None
    finally:
        await client.close()


def _run_on_worker(spec: TrialSpec, plugin: str) -> TrialResult:
    import distributed

    worker: Any = distributed.get_worker()
    config = structs.replace(spec.resolved.config, folder=Path(worker.plugins[plugin].copy.name), path=None)
    return asyncio.run(run_trial(structs.replace(spec, resolved=structs.replace(spec.resolved, config=config))))


def _require_sendable(spec: TrialSpec, folder: Path) -> None:
    if (workspace := spec.resolved.workspace) and not workspace.resolve().is_relative_to(folder.resolve()):
        raise UsageError(
            f"the workspace {workspace} is outside {folder}, the only folder that is sent to workers. Move it there."
        )


def _pack_folder(folder: Path) -> bytes:
    size = 0

    def filter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        name = Path(member.name).name
        if name in _EXCLUDED_NAMES or is_private_name(name) or member.isdev():
            return None
        if (size := size + member.size) > MAX_PROJECT_BYTES:
            raise UsageError(f"{folder} holds more than the {MAX_PROJECT_BYTES // 2**20} MiB that workers can be sent.")
        return member

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        tar.add(folder, ".", filter=filter_member)
    return archive.getvalue()
