"""Read a list that a server splits into pages. Everything that lists uses this loop, and so has the same limit."""

from collections.abc import Awaitable, Callable
from typing import Any

from toolvet.core.wire import Cause, Json, Message, Outcome, Replied
from toolvet.core.wire.revisions import LISTS
from toolvet.servers.client.failure import explain_failure

MAX_PAGES = 10_000


class PagingError(Exception):
    """A list could not be read to its end."""

    def __init__(self, cause: Cause, detail: str, first_error: Json | None = None) -> None:
        super().__init__(detail)
        self.cause, self.detail = cause, detail
        self.first_error = first_error
        """The JSON-RPC error, if that was the reply to the request for the first page."""


class PagedList:
    """The pages of one list that have been read so far."""

    def __init__(self, method: str) -> None:
        self.items: list[Any] = []
        self.cursor: Any = None
        """The cursor of the next page. It is None after the last one."""
        self._member = LISTS[method]
        self._cursors: set[str] = set()

    def add(self, reply: Message) -> None:
        """Add the next page. Raises `PagingError` if the reply is no page, or if the list would never end."""
        if reply.error is not None:
            raise PagingError(*explain_failure(Replied(reply)), None if self._cursors else reply.error)
        if not isinstance(page := reply.result.get(self._member), list):
            raise PagingError(Cause.PROTOCOL, f'the result has no list "{self._member}"')
        self.items += page
        self.cursor = reply.result.get("nextCursor")
        if self.cursor is None:
            return
        if repr(self.cursor) in self._cursors:
            raise PagingError(Cause.PROTOCOL, "a cursor repeats, so the pages run in a loop")
        self._cursors.add(repr(self.cursor))
        if len(self._cursors) >= MAX_PAGES:
            raise PagingError(Cause.LIMIT, f"more than the limit of {MAX_PAGES:,} pages")


async def fetch_pages(method: str, send: Callable[[Json], Awaitable[Outcome]]) -> tuple[list[Any], Message]:
    """Return the items of all pages, and the last reply. `send` requests one page, given its parameters."""
    pages = PagedList(method)
    while True:
        outcome = await send({} if pages.cursor is None else {"cursor": pages.cursor})
        if not isinstance(outcome, Replied):
            raise PagingError(*explain_failure(outcome))
        pages.add(outcome.message)
        if pages.cursor is None:
            return pages.items, outcome.message
