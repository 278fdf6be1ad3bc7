"""Keep the current tool list of one upstream, checked against its pins.

A call is decided by the server's current list, whether or not the client ever asked for one. So the list is fetched
again after a list-changed notification, after a reconnect, and when it has expired.
"""

import asyncio
from time import monotonic
from typing import Any

from toolvet.core.trace.policy_events import DecisionGround, Withheld
from toolvet.core.wire import Cause, Context, Json, Message, Outcome, Replied, as_object
from toolvet.core.wire.revisions import META_SERVER
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.proxy.policy.pins import Pins
from toolvet.servers.client.paging import PagingError, fetch_pages

TTL_RANGE_S = (1.0, 60.0)
"""The shortest and longest time for which a list is cached, whatever its `ttlMs`. With none, the longest applies."""
_MAX_ATTEMPTS = 3


class ToolListError(Exception):
    """The server's tool list could not be fetched or read."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(f"the server's tools could not be checked: {detail}")
        self.cause = cause


class ToolListCache:
    """One session's cache of the server's tools, and of the reasons why some are withheld."""

    def __init__(self, enforcement: SessionEnforcement) -> None:
        self._enforcement = enforcement
        self._tools: dict[str, PinnedTool | str] = {}
        self._change_count = 0
        self._stored_key: object = None
        self._fresh_until = 0.0
        self._server_info: object = None
        self._version_mismatch: str | None = None
        self._reported: set[tuple[str, str]] = set()
        self._fetch_lock = asyncio.Lock()

    def cache_key(self) -> tuple[int, int, str | None]:
        """Return a key that changes on a reconnect, a list change or a new approval. A change outdates the list."""
        approval = self._enforcement.shared.state.dossier_approvals.get(self._enforcement.server)
        return self._enforcement.link.generation, self._change_count, approval.digest if approval else None

    def invalidate(self) -> None:
        self._change_count += 1

    def get_cached(self, name: str) -> PinnedTool | None:
        """Return a tool from the cached list, or None if it is missing or withheld, or if the list is outdated."""
        tool = self._tools.get(name)
        return tool if type(tool) is PinnedTool and self._is_current() and not self._version_mismatch else None

    async def look_up(self, name: str, pending: PendingMessage) -> PinnedTool | PolicyDecision:
        """Return a tool, or its denial, from a list fetched after this call arrived. Raises `ToolListError`."""
        previous_expiry = self._fresh_until
        async with self._fetch_lock:
            if self._fresh_until == previous_expiry or not self._is_current():
                await self._fetch(pending)
        if self._version_mismatch:
            return deny(DecisionGround.DOSSIER, f"{self._version_mismatch}. It needs a new approval")
        found = self._tools.get(name, "the server lists no such tool")
        return deny(DecisionGround.PIN, found) if isinstance(found, str) else found

    async def filter_page(self, pending: PendingMessage, reply: Message, cache_key: object) -> list[Json]:
        """Return the tools that agree with the pins in a page that the client asked for. Raises `ToolListError`."""
        page = _read_page(reply)
        self.record_server_info(reply)
        if pending.message.params.get("cursor") is None and reply.result.get("nextCursor") is None:
            self._store(page, reply, cache_key, pending.context)
            found = self._tools
        else:
            if self.pins().is_empty:
                await self.look_up("", pending)
            found = self._check_pins(page, pending.context)
            # The next call fetches every page, since this one may differ from what is known.
            self._stored_key = None
        return (
            []
            if self._version_mismatch
            else [tool.declaration for tool in found.values() if isinstance(tool, PinnedTool)]
        )

    def record_server_info(self, reply: Message) -> None:
        """Remember the server's name and version, which a modern server may give in any result."""
        server_info = reply.result.get("serverInfo") or as_object(reply.result.get("_meta")).get(META_SERVER)
        self._server_info = server_info or self._server_info

    def pins(self) -> Pins:
        return self._enforcement.shared.pins(self._enforcement.server, self._enforcement.identity)

    def check_version(self) -> str | None:
        """Say how the server's name and version differ from the approved ones, or return None."""
        if greeting := self._enforcement.link.initialize_reply:
            self.record_server_info(greeting)
        return self.pins().version_mismatch(self._server_info)

    def _is_current(self) -> bool:
        return self._stored_key == self.cache_key() and monotonic() < self._fresh_until

    async def _fetch(self, pending: PendingMessage) -> None:
        """Fetch the whole list, and try again if it changed or its server was replaced meanwhile."""
        for _ in range(_MAX_ATTEMPTS):
            cache_key = self.cache_key()
            try:
                declarations, last_reply = await self._fetch_pages(pending)
            except ToolListError as error:
                if error.cause is not Cause.SESSION_EXPIRED:
                    raise
                continue
            self._store(declarations, last_reply, cache_key, pending.context)
            if cache_key == self.cache_key():
                return
        raise ToolListError(Cause.PROTOCOL, "its list keeps changing")

    async def _fetch_pages(self, pending: PendingMessage) -> tuple[list[Any], Message]:
        async def send(params: Json) -> Outcome:
            outcome = await self._enforcement.send_own_request(pending, "tools/list", params)
            if isinstance(outcome, Replied):
                self.record_server_info(outcome.message)
            return outcome

        try:
            return await fetch_pages("tools/list", send)
        except PagingError as error:
            raise ToolListError(error.cause, error.detail) from None

    def _store(self, declarations: list[Any], reply: Message, cache_key: object, context: Context) -> None:
        if (pins := self.pins()).is_empty:
            pins.pin("the server's first list", declarations)
        self._tools, self._stored_key = self._check_pins(declarations, context), cache_key
        shortest, longest = TTL_RANGE_S
        ttl_ms = reply.result.get("ttlMs")
        ttl_s = min(max(ttl_ms / 1000, shortest), longest) if isinstance(ttl_ms, int | float) else longest
        self._fresh_until = monotonic() + ttl_s

    def _check_pins(self, declarations: list[Any], context: Context) -> dict[str, PinnedTool | str]:
        found, self._version_mismatch = self.pins().check(declarations), self.check_version()
        for name, tool in found.items():
            reason = self._version_mismatch or tool
            if isinstance(reason, str) and (name, reason) not in self._reported:
                self._reported.add((name, reason))
                self._enforcement.shared.record_withheld(context, Withheld(what="tool", name=name, reason=reason))
        return found


def _read_page(reply: Message) -> list[Any]:
    tools = reply.result.get("tools")
    if not isinstance(tools, list):
        raise ToolListError(Cause.PROTOCOL, 'its reply has no list "tools"')
    return tools
