"""Prepare the sandbox of an observed server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import structs

from toolvet.config import Config, resolve
from toolvet.config.mcp_remote import UnsupportedOptionError, as_remote
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import SensorFailed
from toolvet.servers.opening.modes import OpenOptions, Purpose
from toolvet.servers.samples import write_sample_workspace
from toolvet.servers.sandbox import SandboxTemplate, self_test


class SelfTestError(IncompleteError):
    """A sensor failed its self-test, so a server's effects could go unseen."""

    def __init__(self, failure: SensorFailed) -> None:
        super().__init__(f"the {failure.sensor} sensor failed its self-test. Run `toolvet doctor`.")
        self.failure = failure


@asynccontextmanager
async def prepare_template(
    config: Config, name: str, purpose: Purpose, options: OpenOptions
) -> AsyncIterator[SandboxTemplate]:
    """Prepare the sandbox's contents, which are the same for an audit and for every later replay of its calls.

    A trial is judged by its calls and its final state, so its servers work in the trial's own folder, with no sensors.
    """
    try:
        as_remote(config.server(name))
    except UnsupportedOptionError as error:
        raise UsageError(
            f'server "{name}" is remote, but toolvet cannot stand in for its `mcp-remote`, which is given '
            f"{one_line(str(error))}.\nRemove that, or name the server by its `url`. To run `mcp-remote` itself in the "
            "sandbox, list the server's host under `sandbox.hosts`."
        ) from None
    if config.download_agreed:
        config = _with_download(config, name)
    target = resolve(config, name, workspace=options.workspace, variant=options.variant)
    if purpose is Purpose.TRIAL:
        settings = config.server(name).sandbox or SandboxSettings()
        preparing = SandboxTemplate.for_target(target, settings, options.workspace, seed=options.seed, shared=True)
    else:
        if failures := await self_test():
            raise SelfTestError(failures[0])
        if options.variant is not None:
            config = structs.replace(config, servers={name: config.server(name).variant(options.variant)})
        preparing = SandboxTemplate.for_server(config, name, seed=options.seed, fill_workspace=write_sample_workspace)
    async with preparing as template:
        template.http_stand_in.use_files(config.server(name).services, config.folder)
        template.databases.use_files(config.server(name).services, config.folder)
        yield template


def _with_download(config: Config, name: str) -> Config:
    server = config.server(name)
    settings = structs.replace(server.sandbox or SandboxSettings(), download=True)
    return structs.replace(config, servers=config.servers | {name: structs.replace(server, sandbox=settings)})
