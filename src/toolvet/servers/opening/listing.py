"""Open a session and fetch everything that the server declares. Each list succeeds or fails by itself."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from time import perf_counter
from typing import Any, NamedTuple

from toolvet.core.trace import Trace
from toolvet.servers.client import AnswerFunction, ClientSession, ServerError
from toolvet.servers.inventory import LIST_FIELDS, Inventory
from toolvet.servers.opening.running import RunningServer


class ListedSession(NamedTuple):
    """An open session, and what its server declares."""

    session: ClientSession
    inventory: Inventory
    failures: dict[str, ServerError]
    """Why a list is missing from the inventory, by the name of its field. No list is ever there in part."""
    seconds: float
    """How long the listing took."""


@asynccontextmanager
async def connect_and_list(
    running: RunningServer,
    trace: Trace,
    on_connect: Callable[[ClientSession], None] = lambda _: None,
    answers: Mapping[str, AnswerFunction] | None = None,
) -> AsyncIterator[ListedSession]:
    """Raises `ServerError` if the server does not start or cannot list its tools.

    A server that exits when it is asked for another list is started again.
    """
    lists: dict[str, Any] = {}
    failures = {}
    async with AsyncExitStack() as stack:
        on_connect(session := await stack.enter_async_context(running.connect(trace, answers=answers)))
        started = perf_counter()
        for method, field in LIST_FIELDS.items():
            try:
                lists[field] = await session.list(method)
            except ServerError as error:
                if field == "tools":
                    raise
                failures[field] = error
                if session.closed:
                    await stack.aclose()
                    session = await stack.enter_async_context(running.connect(trace, answers=answers))
                    await session.list("tools/list")  # A session learns from this list how to call each tool.
        yield ListedSession(session, _build_inventory(session, lists), failures, perf_counter() - started)


def _build_inventory(session: ClientSession, lists: dict[str, Any]) -> Inventory:
    return Inventory(
        revision=session.revision,
        transport=session.transport,
        server_info=session.server_info,
        capabilities=session.capabilities,
        instructions=session.instructions,
        **lists,
    )
