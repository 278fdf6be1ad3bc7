"""Replay one server's recorded exchanges to one client. An unrecorded request gets an error, never a guess."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from toolvet.replay.fitting import fit_notification, fit_reply, greeting, in_subscription
from toolvet.replay.matching import Library
from toolvet.replay.overrides import Reply
from toolvet.replay.takes import ACKNOWLEDGED, LISTEN, Take
from toolvet.wire import (
    Cause,
    Context,
    Delivered,
    Incoming,
    Kind,
    Message,
    NotSent,
    Outcome,
    Replied,
    Unknown,
    as_object,
)
from toolvet.wire import revisions as spec

NOT_RECORDED = -31003
# Clients send these by themselves, and the reply to each is empty.
_HOUSEKEEPING = ("ping", "logging/setLevel")


class ReplayEndpoint:
    """An endpoint that answers from the user's reply overrides first, and then from the recording."""

    transport = "replay"

    def __init__(self, library: Library, written: Sequence[Reply]) -> None:
        self._library = library
        self._written = written
        self._played: Counter[Take | int] = Counter()
        self._subscriptions: dict[object, tuple[Message, Incoming]] = {}
        self._ended = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self._ended.is_set()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming

    async def close(self) -> None:
        self._ended.set()

    async def send(self, message: Message, context: Context) -> Outcome:
        if self.closed:
            return NotSent(Cause.CLOSED, "the mock is closed")
        if message.kind is Kind.INVALID:
            code = spec.PARSE_ERROR if message.body is None else spec.INVALID_REQUEST
            return Replied(message.error_reply(code, f"the message is {message.flaw}"))
        client = context.related or self._incoming
        if message.method == LISTEN and (takes := self._library.find(message)):
            return await self._listen(message, takes[0], client)
        replies = [await self._answer(each, client) for each in message.elements() if each.kind is Kind.REQUEST]
        if not replies:
            return Delivered()
        return Replied(Message.of([reply.body for reply in replies]) if message.kind is Kind.BATCH else replies[0])

    async def _answer(self, request: Message, client: Incoming) -> Message:
        for number, written in enumerate(self._written):
            if written.covers(request) and (written.times is None or self._played[number] < written.times):
                self._played[number] += 1
                return written.to(request)
        reply = await self._play(request, client) or self._unrecorded(request)
        return self._with_added_tools(request, reply) if request.method == "tools/list" else reply

    async def _play(self, request: Message, client: Incoming) -> Message | None:
        """Replay the next exchange that matches. Matches come in recorded order, and then the last one repeats."""
        takes = self._library.find(request)
        if request.method == "initialize":
            takes = [take for take in takes if take.reply and take.reply.error is None][:1]
        if not takes:
            return None
        take = takes[min(self._played[takes[0]], len(takes) - 1)]
        self._played[takes[0]] += 1
        for said in take.said:
            await self._say(said, request, client)
        return take.reply and fit_reply(take.reply, request)

    async def _say(self, said: Message, request: Message, client: Incoming) -> None:
        if spec.META_SUBSCRIPTION in said.meta and spec.is_modern(request):
            for listening, listener in list(self._subscriptions.values()):
                await listener(in_subscription(said, listening.id))
        elif said.kind is Kind.REQUEST:
            if not spec.is_modern(request):
                self._played[-1] += 1
                await client(Message.of(said.body | {"id": f"mock-{self._played[-1]}"}))
        elif fitted := fit_notification(said, request):
            await client(fitted)

    async def _listen(self, request: Message, take: Take, client: Incoming) -> Outcome:
        if take.reply and take.reply.error is not None:
            return Replied(fit_reply(take.reply, request))
        self._subscriptions[key := object()] = request, client
        try:
            for said in take.said:
                if said.method == ACKNOWLEDGED:
                    await client(in_subscription(said, request.id))
            await self._ended.wait()
        finally:
            del self._subscriptions[key]
        return Unknown(Cause.CLOSED, "the mock is closed")

    def _unrecorded(self, request: Message) -> Message:
        if request.method == "initialize":
            return greeting(self._library, request)
        if request.method in _HOUSEKEEPING:
            return spec.own_reply(request, {})
        text, nearest = self._library.miss(request)
        # For a method that the recording lacks altogether, clients need this code to treat it as unsupported.
        code = spec.METHOD_NOT_FOUND if nearest is None and request.tool is None else NOT_RECORDED
        return request.error_reply(code, text, nearest and {"nearest": nearest})

    def _with_added_tools(self, request: Message, reply: Message) -> Message:
        """Add the tools that exist only in the user's overrides to the last page of the tool list."""
        pages = (take.reply.result.get("tools") for take in self._library.of_method("tools/list") if take.reply)
        recorded = {as_object(tool).get("name") for page in pages if isinstance(page, list) for tool in page}
        named = dict.fromkeys(each.tool_name for each in self._written if each.tool_name)
        added = [name for name in named if name not in recorded and not set(name) & set("*?[")]
        tools = reply.result.get("tools", [])
        if not added or reply.result.get("nextCursor") is not None or not isinstance(tools, list):
            return reply
        declared = [{"name": name, "inputSchema": {"type": "object"}} for name in added]
        return spec.own_reply(request, reply.result | {"tools": [*tools, *declared]})
