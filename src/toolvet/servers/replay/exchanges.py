"""Extract from a trace the exchanges that can be replayed.

Only what was recorded at the server counts, so a refusal by policy or an injected fault is never replayed.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from toolvet.core.trace import MessageSent, Unanswered
from toolvet.core.trace.audit_events import EffectsLabelled
from toolvet.core.wire import Event, Id, Json, Message, MessageKind
from toolvet.core.wire.revisions import META_SUBSCRIPTION

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class RecordedExchange(Struct, eq=False):
    """A request as the server received it, the messages that the server sent because of it, and its reply."""

    server: str
    request: Message
    server_messages: list[Message] = field(default_factory=list)
    """The server's notifications, and its requests to the client."""
    answers: dict[int, Json] = field(default_factory=dict)
    """The result that the client gave to each request, by the request's position in `server_messages`."""
    reply: Message | None = None
    effects: tuple[str, ...] | None = None
    """What the sandbox saw the call do, if that was recorded."""


def extract_exchanges(events: Iterable[Event]) -> list[RecordedExchange]:
    """Return the exchanges in the order of their requests. Only a subscription is kept without a reply."""
    exchanges: list[RecordedExchange] = []
    sessions: dict[tuple[str | None, str | None], _ExchangeCollector] = defaultdict(
        lambda: _ExchangeCollector(exchanges)
    )
    labelled = 0
    for event in events:
        if isinstance(event, MessageSent) and event.at == "server":
            for message in event.message.elements():
                sessions[event.server, event.session].add(event, message)
        elif isinstance(event, Unanswered) and (event.at, event.sender) == ("server", "client"):
            sessions[event.server, event.session].end(event.call, event.id)
        elif isinstance(event, EffectsLabelled):
            for exchange in exchanges[labelled:]:
                exchange.effects = event.effects
            labelled = len(exchanges)
    return [
        exchange
        for exchange in exchanges
        if exchange.reply or (exchange.request.method == LISTEN and exchange.server_messages)
    ]


class _ExchangeCollector:
    """Collects the exchanges of one recorded session."""

    def __init__(self, exchanges: list[RecordedExchange]) -> None:
        self._exchanges = exchanges
        self._open: dict[tuple[str | None, Id | None], RecordedExchange] = {}
        self._asked: dict[Id | None, tuple[RecordedExchange, int]] = {}
        self._last_call: RecordedExchange | None = None

    def add(self, event: MessageSent, message: Message) -> None:
        if event.sender == "client":
            if message.kind is MessageKind.REQUEST:
                self._begin(event, message)
            elif message.kind is MessageKind.RESPONSE and message.id in self._asked:
                asking, position = self._asked.pop(message.id)
                asking.answers[position] = message.result
        elif message.kind is MessageKind.RESPONSE:
            if exchange := self.end(event.call, message.id):
                exchange.reply = message
        elif message.method and (exchange := self._find_related_exchange(message, event.call)):
            if message.kind is MessageKind.REQUEST:
                self._asked[message.id] = exchange, len(exchange.server_messages)
            exchange.server_messages.append(message)

    def _begin(self, event: MessageSent, request: Message) -> None:
        exchange = self._open[event.call, request.id] = RecordedExchange(event.server or "server", request)
        self._exchanges.append(exchange)
        if request.tool:
            self._last_call = exchange

    def end(self, call: str | None, request_id: Id | None) -> RecordedExchange | None:
        return self._open.pop((call, request_id), None)

    def _find_related_exchange(self, message: Message, call: str | None) -> RecordedExchange | None:
        """Find the exchange that a server's notification or request belongs to."""
        if message.method == ACKNOWLEDGED:
            subscription = message.meta.get(META_SUBSCRIPTION)
            matching = [key for key, exchange in self._open.items() if exchange.request.id == subscription]
        elif (token := message.params.get("progressToken")) is not None:
            matching = [
                key for key, exchange in self._open.items() if exchange.request.meta.get("progressToken") == token
            ]
        elif message.kind is MessageKind.REQUEST or message.method == "notifications/message":
            matching = [
                key for key, exchange in self._open.items() if exchange.request.method not in (LISTEN, "initialize")
            ]
        else:
            return self._last_call  # Lists and resources change because of a call, often just after its reply.
        return self._open[next((key for key in matching if key[0] == call), matching[-1])] if matching else None
