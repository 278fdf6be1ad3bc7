"""Open a session with a configured server for the inspector or the Python API, directly or in the sandbox."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from toolvet.client import Answer, Session, connect
from toolvet.config import Config, require_consent, resolve
from toolvet.errors import UsageError
from toolvet.trace import Trace

if TYPE_CHECKING:
    from toolvet.check.venue import Venue


def is_sandboxed(config: Config, name: str, sandbox: bool | None) -> bool:
    """Say whether a server runs in the sandbox. If `sandbox` is None, its `sandbox` key decides."""
    server = config.server(name)
    if sandbox and server.command is None:
        raise UsageError(f'server "{name}" is reached at a URL, so it cannot run in the sandbox.')
    return server.command is not None and server.sandbox is not None if sandbox is None else sandbox


@asynccontextmanager
async def venue_of(
    config: Config, name: str, trace: Trace, sandbox: bool | None = None, variant: str | None = None
) -> AsyncIterator["Venue"]:
    """Prepare to run a server: in the sandbox, or directly once the user has consented to starting it."""
    from toolvet.check.venue import Venue

    if is_sandboxed(config, name, sandbox):
        from toolvet.check.explored import sandboxed

        async with sandboxed(config, name, trace, variant) as venue:
            yield venue
    else:
        require_consent(config, [name])
        yield Venue(resolve(config, name, variant=variant), config.folder)


@asynccontextmanager
async def reach(
    config: Config,
    name: str,
    trace: Trace,
    sandbox: bool | None = None,
    variant: str | None = None,
    answers: Mapping[str, Answer] | None = None,
) -> AsyncIterator[Session]:
    if is_sandboxed(config, name, sandbox):
        async with (
            venue_of(config, name, trace, True, variant) as venue,
            connect(venue.target, trace=trace, launcher=venue.launcher, answers=answers) as session,
        ):
            yield session
    else:  # Connect directly, because importing `toolvet.check` is too slow for a one-shot command.
        require_consent(config, [name])
        async with connect(resolve(config, name, variant=variant), trace=trace, answers=answers) as session:
            yield session
