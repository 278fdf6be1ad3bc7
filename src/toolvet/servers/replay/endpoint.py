"""Replay one server's recorded exchanges to one client. An unrecorded request gets an error, never a guess."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import json

from toolvet.core.text import one_line
from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Incoming,
    Json,
    Message,
    MessageKind,
    NotSent,
    Outcome,
    Replied,
    Unknown,
    as_object,
)
from toolvet.core.wire import revisions as spec
from toolvet.servers.replay.adapting import (
    adapt_notification,
    adapt_reply,
    build_initialize_reply,
    with_subscription_id,
)
from toolvet.servers.replay.exchanges import ACKNOWLEDGED, LISTEN, RecordedExchange
from toolvet.servers.replay.matching import ExchangeIndex
from toolvet.servers.replay.overrides import ReplyOverride

NOT_RECORDED = -31003
# Clients send these by themselves, and the reply to each is empty.
_EMPTY_REPLY_METHODS = ("ping", "logging/setLevel")


def is_unrecorded(reply: Message) -> bool:
    """Whether a reply is the mock's own error for a request that its recording lacks."""
    return (reply.error or {}).get("code") in (NOT_RECORDED, spec.METHOD_NOT_FOUND) and "never recorded" in reply.text


class ReplayEndpoint:
    """An endpoint that answers from the user's reply overrides first, and then from the recording."""

    transport = "replay"

    def __init__(
        self,
        index: ExchangeIndex,
        override: Sequence[ReplyOverride],
        on_played: Callable[[RecordedExchange], None] | None = None,
    ) -> None:
        self._on_played = on_played
        self._index = index
        self._overrides = override
        self._use_counts: Counter[RecordedExchange | int] = Counter()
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
        if message.kind is MessageKind.INVALID:
            code = spec.PARSE_ERROR if message.body is None else spec.INVALID_REQUEST
            return Replied(message.error_reply(code, f"the message is {message.flaw}"))
        client = context.related or self._incoming
        if message.method == LISTEN and (exchanges := self._index.find(message)):
            return await self._listen(message, exchanges[0], client)
        replies = [await self._answer(each, client) for each in message.elements() if each.kind is MessageKind.REQUEST]
        if not replies:
            return Delivered()
        return Replied(
            Message.of([reply.body for reply in replies]) if message.kind is MessageKind.BATCH else replies[0]
        )

    async def _answer(self, request: Message, client: Incoming) -> Message:
        for number, override in enumerate(self._overrides):
            if override.matches(request) and (override.times is None or self._use_counts[number] < override.times):
                self._use_counts[number] += 1
                return override.build_for(request)
        reply = await self._replay_next(request, client) or self._answer_unrecorded(request)
        return self._with_added_tools(request, reply) if request.method == "tools/list" else reply

    async def _replay_next(self, request: Message, client: Incoming) -> Message | None:
        """Replay the next exchange that matches. Matches come in recorded order, and then the last one repeats."""
        exchanges = self._index.find(request)
        if request.method == "initialize":
            exchanges = [exchange for exchange in exchanges if exchange.reply and exchange.reply.error is None][:1]
        if not exchanges:
            return None
        turn = min(self._use_counts[exchanges[0]], len(exchanges) - 1)
        self._use_counts[exchanges[0]] += 1
        return await self._play([*exchanges[turn:], *reversed(exchanges[:turn])], request, client)

    async def _play(self, exchanges: list[RecordedExchange], request: Message, client: Incoming) -> Message | None:
        """Play the first exchange. If the client answers the server otherwise, go on with one that has its answers."""
        exchange, position, answers = exchanges[0], 0, list[Json]()
        while position < len(exchange.server_messages):
            message = exchange.server_messages[position]
            answer = await self._send_to_client(message, request, client)
            if position in exchange.answers:
                answers.append(exchange.answers[position] if answer is None else answer)
                if fitting := next((each for each in exchanges if self._index.has_answers(each, answers)), None):
                    exchange, position = fitting, sorted(fitting.answers)[len(answers) - 1]
                elif message.method == "elicitation/create":
                    return _refuse_answer(request, answers[-1], exchange.answers[position])
                else:  # A model words each answer anew, so the recorded one stands for it.
                    answers[-1] = exchange.answers[position]
            position += 1
        if self._on_played:
            self._on_played(exchange)
        return exchange.reply and adapt_reply(exchange.reply, request)

    async def _send_to_client(self, server_message: Message, request: Message, client: Incoming) -> Json | None:
        """Send a recorded message. Return the client's result, if it is a request and the client gives one."""
        if spec.META_SUBSCRIPTION in server_message.meta and spec.is_modern(request):
            for listen_request, listener in list(self._subscriptions.values()):
                await listener(with_subscription_id(server_message, listen_request.id))
        elif server_message.kind is MessageKind.REQUEST:
            if not spec.is_modern(request):
                self._use_counts[-1] += 1
                outcome = await client(Message.of(server_message.body | {"id": f"mock-{self._use_counts[-1]}"}))
                if isinstance(outcome, Replied) and outcome.message.error is None:
                    return outcome.message.result
        elif adapted := adapt_notification(server_message, request):
            await client(adapted)
        return None

    async def _listen(self, request: Message, exchange: RecordedExchange, client: Incoming) -> Outcome:
        if exchange.reply and exchange.reply.error is not None:
            return Replied(adapt_reply(exchange.reply, request))
        self._subscriptions[key := object()] = request, client
        try:
            for server_message in exchange.server_messages:
                if server_message.method == ACKNOWLEDGED:
                    await client(with_subscription_id(server_message, request.id))
            await self._ended.wait()
        finally:
            del self._subscriptions[key]
        return Unknown(Cause.CLOSED, "the mock is closed")

    def _answer_unrecorded(self, request: Message) -> Message:
        if request.method == "initialize":
            return build_initialize_reply(self._index, request)
        if request.method in _EMPTY_REPLY_METHODS:
            return spec.build_reply(request, {})
        text, nearest = self._index.explain_miss(request)
        # For a method that the recording lacks altogether, clients need this code to treat it as unsupported.
        code = spec.METHOD_NOT_FOUND if nearest is None and request.tool is None else NOT_RECORDED
        return request.error_reply(code, text, nearest and {"nearest": nearest})

    def _with_added_tools(self, request: Message, reply: Message) -> Message:
        """Add the tools that exist only in the user's overrides to the last page of the tool list."""
        pages = (
            exchange.reply.result.get("tools") for exchange in self._index.of_method("tools/list") if exchange.reply
        )
        recorded = {as_object(tool).get("name") for page in pages if isinstance(page, list) for tool in page}
        named = dict.fromkeys(each.tool_name for each in self._overrides if each.tool_name)
        added = [name for name in named if name not in recorded and not set(name) & set("*?[")]
        tools = reply.result.get("tools", [])
        if not added or reply.result.get("nextCursor") is not None or not isinstance(tools, list):
            return reply
        declared = [{"name": name, "inputSchema": {"type": "object"}} for name in added]
        return spec.build_reply(request, reply.result | {"tools": [*tools, *declared]})


def _refuse_answer(request: Message, given: Json, recorded: Json) -> Message:
    now, before = (one_line(json.encode(answer).decode(), 300) for answer in (given, recorded))
    return request.error_reply(
        NOT_RECORDED,
        f"toolvet mock: this answer to the server's question was never recorded: {now}. The recording has {before}. "
        "Record it, or ignore a field with --ignore.",
    )
