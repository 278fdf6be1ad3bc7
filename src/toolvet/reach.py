"""Open a session with a configured server, for a person or a test: plainly or in the sandbox."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from toolvet.client import Answer, Session, connect
from toolvet.config import Config, require_consent, resolve
from toolvet.trace import Trace

if TYPE_CHECKING:
    from toolvet.check.venue import Venue


@asynccontextmanager
async def reach(
    config: Config,
    name: str,
    trace: Trace,
    sandbox: bool | None = None,
    variant: str | None = None,
    answers: Mapping[str, Answer] | None = None,
) -> AsyncIterator[tuple[Session, "Venue | None"]]:
    async with AsyncExitStack() as stack:
        require_consent(config, [name])
        yield (
            await stack.enter_async_context(
                connect(resolve(config, name, variant=variant), trace=trace, answers=answers)
            ),
            None,
        )
