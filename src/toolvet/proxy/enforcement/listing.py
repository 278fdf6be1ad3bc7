"""Keep the current tool list of one upstream, checked against its pins.

A call is decided by the server's current list, whether or not the client ever asked for one. So the list is fetched
again after a list-changed notification, after a reconnect, and when it has expired.
"""

import asyncio
from time import monotonic
from typing import Any

from toolvet.client.failure import explain
from toolvet.policy.call import Verdict, deny
from toolvet.policy.case import Tool
from toolvet.policy.pins import Pins
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.trace.policy_events import Ground, Withheld
from toolvet.wire import Cause, Context, Json, Message, Replied, as_object
from toolvet.wire.revisions import META_SERVER

FRESH_S = (1.0, 60.0)
"""The shortest and longest time for which a list is cached, whatever its `ttlMs`. With none, the longest applies."""
MAX_PAGES = 1000
_ATTEMPTS = 3


class ListingError(Exception):
    """The server's tool list could not be fetched or read."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(f"the server's tools could not be checked: {detail}")
        self.cause = cause


class Listing:
    """One session's cache of the server's tools, and of the reasons why some are withheld."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._found: dict[str, Tool | str] = {}
        self._changes = 0
        self._taken_at: object = None
        self._fresh_until = 0.0
        self._server_info: object = None
        self._other_version: str | None = None
        self._told: set[tuple[str, str]] = set()
        self._turn = asyncio.Lock()

    def moment(self) -> tuple[int, int, str | None]:
        """Return a key that changes on a reconnect, a list change or a new approval. A change outdates the list."""
        endorsement = self._desk.office.state.endorsements.get(self._desk.server)
        return self._desk.link.generation, self._changes, endorsement.digest if endorsement else None

    def changed(self) -> None:
        self._changes += 1

    def known(self, name: str) -> Tool | None:
        """Return a tool from the cached list, or None if it is missing or withheld, or if the list is outdated."""
        tool = self._found.get(name)
        return tool if type(tool) is Tool and self._is_current() and not self._other_version else None

    async def look_up(self, name: str, passage: Passage) -> Tool | Verdict:
        """Return a tool, or its denial, from a list fetched after this call arrived. Raises `ToolListError`."""
        waiting_for = self._fresh_until
        async with self._turn:
            if self._fresh_until == waiting_for or not self._is_current():
                await self._fetch(passage)
        if self._other_version:
            return deny(Ground.DOSSIER, f"{self._other_version}. It needs a new approval")
        found = self._found.get(name, "the server lists no such tool")
        return deny(Ground.PIN, found) if isinstance(found, str) else found

    async def passing(self, passage: Passage, reply: Message, asked_at: object) -> list[Json]:
        """Return the tools that agree with the pins in a page that the client asked for. Raises `ToolListError`."""
        page = _page(reply)
        self.greeted(reply)
        if passage.message.params.get("cursor") is None and reply.result.get("nextCursor") is None:
            self._take(page, reply, asked_at, passage.context)
            found = self._found
        else:
            if self.pins().is_empty:
                await self.look_up("", passage)
            found = self._check(page, passage.context)
            # The next call fetches every page, since this one may differ from what is known.
            self._taken_at = None
        return [] if self._other_version else [tool.declaration for tool in found.values() if isinstance(tool, Tool)]

    def greeted(self, reply: Message) -> None:
        """Remember the server's name and version, which a modern server may give in any result."""
        said = reply.result.get("serverInfo") or as_object(reply.result.get("_meta")).get(META_SERVER)
        self._server_info = said or self._server_info

    def pins(self) -> Pins:
        return self._desk.office.pins(self._desk.server, self._desk.identity)

    def other_version(self) -> str | None:
        """Say how the server's name and version differ from the approved ones, or return None."""
        if greeting := self._desk.link.greeting:
            self.greeted(greeting)
        return self.pins().objection_to_version(self._server_info)

    def _is_current(self) -> bool:
        return self._taken_at == self.moment() and monotonic() < self._fresh_until

    async def _fetch(self, passage: Passage) -> None:
        """Fetch the whole list, and try again if it changed or its server was replaced meanwhile."""
        for _ in range(_ATTEMPTS):
            asked_at = self.moment()
            try:
                declarations, last = await self._all_pages(passage)
            except ListingError as error:
                if error.cause is not Cause.SESSION_EXPIRED:
                    raise
                continue
            self._take(declarations, last, asked_at, passage.context)
            if asked_at == self.moment():
                return
        raise ListingError(Cause.PROTOCOL, "its list keeps changing")

    async def _all_pages(self, passage: Passage) -> tuple[list[Any], Message]:
        declarations: list[Any] = []
        params: Json = {}
        for _ in range(MAX_PAGES):
            outcome = await self._desk.ask_server(passage, "tools/list", params)
            if not isinstance(outcome, Replied) or outcome.message.error is not None:
                raise ListingError(*explain(outcome))
            self.greeted(outcome.message)
            declarations += _page(outcome.message)
            if (cursor := outcome.message.result.get("nextCursor")) is None:
                return declarations, outcome.message
            params = {"cursor": cursor}
        raise ListingError(Cause.LIMIT, f"its list has more than the limit of {MAX_PAGES:,} pages")

    def _take(self, declarations: list[Any], reply: Message, asked_at: object, context: Context) -> None:
        if (pins := self.pins()).is_empty:
            pins.pin("the server's first list", declarations)
        self._found, self._taken_at = self._check(declarations, context), asked_at
        shortest, longest = FRESH_S
        ttl_ms = reply.result.get("ttlMs")
        fresh_s = min(max(ttl_ms / 1000, shortest), longest) if isinstance(ttl_ms, int | float) else longest
        self._fresh_until = monotonic() + fresh_s

    def _check(self, declarations: list[Any], context: Context) -> dict[str, Tool | str]:
        found, self._other_version = self.pins().check(declarations), self.other_version()
        for name, tool in found.items():
            reason = self._other_version or tool
            if isinstance(reason, str) and (name, reason) not in self._told:
                self._told.add((name, reason))
                self._desk.office.withheld(context, Withheld(what="tool", name=name, reason=reason))
        return found


def _page(reply: Message) -> list[Any]:
    tools = reply.result.get("tools")
    if not isinstance(tools, list):
        raise ListingError(Cause.PROTOCOL, 'its reply has no list "tools"')
    return tools
