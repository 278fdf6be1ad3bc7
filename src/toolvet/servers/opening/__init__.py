"""Open a server for a purpose. Every command starts its servers through `open_server`, and nothing else chooses how.

    async with open_server(config, name, Purpose.CHECK) as server, server.start() as running:
        async with running.connect(trace) as session:
            record = await running.call(session, "search", {"query": "tea"})

`modes` holds the rule that picks bare, observed, confined or replayed. The sandbox is imported only when it is used,
because that takes longer than a one-shot command does.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from toolvet.config import Config, Target, require_consent, resolve
from toolvet.core.trace import Trace
from toolvet.servers.client import AnswerFunction, ClientSession
from toolvet.servers.live_access import ServiceRules
from toolvet.servers.opening.modes import ApprovedAccess, OpenOptions, Purpose, RunMode, choose_live_access, choose_mode
from toolvet.servers.opening.running import PreparedServer, RunningServer

__all__ = [
    "ApprovedAccess",
    "OpenOptions",
    "PreparedServer",
    "Purpose",
    "RunMode",
    "RunningServer",
    "open_server",
    "open_session",
]


@asynccontextmanager
async def open_server(
    config: Config, name: str, purpose: Purpose, options: OpenOptions | None = None
) -> AsyncIterator[PreparedServer]:
    """Prepare a server to run in the way that its purpose requires.

    Raises `IncompleteError` if it needs a sandbox and none works: it never runs bare instead. Only an observed server
    has files that this block removes, so an endpoint of any other may outlive the block.
    """
    options = options or OpenOptions()
    mode = choose_mode(config, name, purpose, options)
    if mode is RunMode.REPLAYED:
        yield PreparedServer(mode, Target(name=name), config.folder, replay=options.replay)
    elif mode is RunMode.OBSERVED:
        from toolvet.servers.opening.observed import prepare_template

        async with prepare_template(config, name, purpose, options) as template:
            rules = ServiceRules(
                choose_live_access(purpose, options), config.server(name).services, template.authorities
            )
            yield PreparedServer(mode, template.target, template.workspace, template=template, rules=rules)
    else:
        require_consent(config, [name])
        yield await _prepare_on_real_files(config, name, mode, options)


@asynccontextmanager
async def open_session(
    config: Config,
    name: str,
    trace: Trace,
    options: OpenOptions | None = None,
    answers: Mapping[str, AnswerFunction] | None = None,
) -> AsyncIterator[ClientSession]:
    """Open one session with a server that the user wants to inspect."""
    async with (
        open_server(config, name, Purpose.INSPECT, options) as server,
        server.start() as running,
        running.connect(trace, answers=answers) as session,
    ):
        yield session


async def _prepare_on_real_files(config: Config, name: str, mode: RunMode, options: OpenOptions) -> PreparedServer:
    approved, workspace = options.approved, options.workspace
    if workspace is None and approved and approved.needs.workspace:
        workspace = config.folder / approved.needs.workspace
    target, workspace = resolve(config, name, workspace=workspace, variant=options.variant), workspace or config.folder
    if approved is None:
        return PreparedServer(mode, target, workspace)
    from toolvet.servers.opening.confined import build_confined_launcher, hold_to_approved_code

    target, approved = await asyncio.to_thread(hold_to_approved_code, config, target, approved, options.variant)
    if mode is RunMode.BARE:
        return PreparedServer(mode, target, workspace)
    return PreparedServer(
        mode, target, workspace, build_confined_launcher(config, target, approved, workspace, options.variant)
    )
