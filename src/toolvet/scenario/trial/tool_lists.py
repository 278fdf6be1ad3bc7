"""Record the tools that each server really offers.

Their fingerprints are one of the run's versions, and their hints tell reads from writes. This stage sits next to the
server, so it sees the list before a policy hides or an injection changes any of it.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from msgspec import structs

from toolvet.core.trace.trial_events import ToolsOffered
from toolvet.core.wire import Context, Forward, Json, Message, Outcome, Replied, as_object
from toolvet.core.wire.hints import Hints
from toolvet.servers.client.paging import PagingError, fetch_pages
from toolvet.servers.inventory import fingerprint


class ToolListRecorder:
    """A stage that keeps the tool list of each server."""

    def __init__(self) -> None:
        self._tools: dict[str, dict[str, Json]] = {}
        self._listed: set[str] = set()
        self._request_numbers = count(1)
        self.seen_writing: set[tuple[str, str]] = set()
        """The server and the name of each tool that is declared read-only, but that was seen to write."""

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.method == "tools/call" and context.server not in self._listed:
            await self._fetch_list(message, context, forward)
        outcome = await forward(message, context)
        if message.method == "tools/list":
            self._record_page(context.server, outcome)
        return outcome

    @property
    def read_only(self) -> set[tuple[str, str]]:
        """The server and the name of each tool that is declared read-only, and was not seen to write."""
        return {(event.server or "", tool) for event in self.events() for tool in event.read_only}

    def declaration(self, server: str, tool: str) -> Json:
        return self._tools.get(server, {}).get(tool, {})

    def events(self) -> Iterator[ToolsOffered]:
        for server, tools in self._tools.items():
            hinted = [name for name, tool in tools.items() if Hints.of(tool).read_only]
            yield ToolsOffered(
                server=server,
                fingerprints={name: fingerprint(tool)[:16] for name, tool in tools.items()},
                read_only=tuple(name for name in hinted if (server, name) not in self.seen_writing),
                seen_writing=tuple(name for name in hinted if (server, name) in self.seen_writing),
            )

    async def _fetch_list(self, call: Message, context: Context, forward: Forward) -> None:
        """Fetch the tool list, for an agent that calls a tool without having read the whole list."""
        self._listed.add(context.server)
        meta = {key: value for key, value in call.meta.items() if key.startswith("io.modelcontextprotocol/")}
        params: Json = {"_meta": meta} if meta else {}

        async def send(cursor: Json) -> Outcome:
            name = f"toolvet-offers-{next(self._request_numbers)}"
            list_context = structs.replace(context, call=name, headers=None, related=None)
            outcome = await forward(Message.request(name, "tools/list", params | cursor), list_context)
            self._record_page(context.server, outcome)
            return outcome

        with suppress(PagingError):  # A tool that is not listed counts as one that may write.
            await fetch_pages("tools/list", send)

    def _record_page(self, server: str, outcome: Outcome) -> None:
        result = outcome.message.result if isinstance(outcome, Replied) else {}
        if isinstance(page := result.get("tools"), list):
            self._tools.setdefault(server, {}).update({str(tool.get("name")): tool for tool in map(as_object, page)})
            if result.get("nextCursor") is None:
                self._listed.add(server)
