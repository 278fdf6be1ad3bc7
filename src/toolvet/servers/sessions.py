"""Open a session with a configured server for the inspector or the Python API, directly or in the sandbox."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from toolvet.config import Config, require_consent, resolve
from toolvet.core.errors import UsageError
from toolvet.core.trace import Trace
from toolvet.servers.client import AnswerFunction, ClientSession, connect

if TYPE_CHECKING:
    from toolvet.contract.check.environment import ServerEnvironment


def is_sandboxed(config: Config, name: str, sandbox: bool | None) -> bool:
    """Say whether a server runs in the sandbox. If `sandbox` is None, its `sandbox` key decides."""
    server = config.server(name)
    if sandbox and server.command is None:
        raise UsageError(f'server "{name}" is reached at a URL, so it cannot run in the sandbox.')
    return server.command is not None and server.sandbox is not None if sandbox is None else sandbox


@asynccontextmanager
async def prepare_server(
    config: Config, name: str, trace: Trace, sandbox: bool | None = None, variant: str | None = None
) -> AsyncIterator["ServerEnvironment"]:
    """Prepare to run a server: in the sandbox, or directly once the user has consented to starting it."""
    from toolvet.contract.check.environment import ServerEnvironment

    if is_sandboxed(config, name, sandbox):
        from toolvet.contract.check.sandboxed_probes import open_sandboxed_environment

        async with open_sandboxed_environment(config, name, trace, variant) as environment:
            yield environment
    else:
        require_consent(config, [name])
        yield ServerEnvironment(resolve(config, name, variant=variant), config.folder)


@asynccontextmanager
async def open_session(
    config: Config,
    name: str,
    trace: Trace,
    sandbox: bool | None = None,
    variant: str | None = None,
    answers: Mapping[str, AnswerFunction] | None = None,
) -> AsyncIterator[ClientSession]:
    if is_sandboxed(config, name, sandbox):
        async with (
            prepare_server(config, name, trace, True, variant) as environment,
            connect(environment.target, trace=trace, launcher=environment.launcher, answers=answers) as session,
        ):
            yield session
    else:  # Connect directly, because importing `toolvet.check` is too slow for a one-shot command.
        require_consent(config, [name])
        async with connect(resolve(config, name, variant=variant), trace=trace, answers=answers) as session:
            yield session
