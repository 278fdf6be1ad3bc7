"""Join a trace's events into exchanges: each request with its outcome."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from toolvet.core.trace.events import MessageSent, Party, Unanswered
from toolvet.core.wire import Event, Id, Message, MessageKind

# An exchange is held until this many more have begun, because a server can still act after its caller has given up.
_HELD_EXCHANGES = 2_000


class Exchange(Struct, kw_only=True):
    """One request in a trace, with its reply and all the events that belong to it."""

    request_event: MessageSent
    """The event in which the request was first recorded."""
    request: Message
    reply: Message | None = None
    """The reply that the caller got."""
    unanswered: Unanswered | None = None
    """Why the caller got no reply."""
    ended: float | None = None
    deliveries: int = 0
    """How often the request reached the other side, or may have. It is 0 if the request was only attempted."""
    original_reply: Message | None = None
    """The reply as the other side sent it, before any policy or fault changed it."""
    events: list[Event] = field(default_factory=list)

    @property
    def server(self) -> str:
        return self.request_event.server or ""

    @property
    def tool(self) -> str | None:
        return self.request.tool

    @property
    def reached_server(self) -> bool:
        return self.deliveries > 0


_RequestKey = tuple[str | None, str | None, Party, Id | None]


def join_exchanges(events: Iterable[Event]) -> Iterator[Exchange]:
    """Yield exchanges in the order of their requests, in constant memory. One that stays open very long comes late."""
    joiner = ExchangeJoiner()
    for event in events:
        joiner.add(event)
        if len(joiner.held) > 2 * _HELD_EXCHANGES:
            yield from joiner.release_old()
    yield from joiner.held


class ExchangeJoiner:
    """Adds each event to the exchange that it belongs to."""

    def __init__(self) -> None:
        self.held: list[Exchange] = []
        self._by_id: dict[_RequestKey, Exchange] = {}
        self._by_call: dict[tuple[str | None, str | None], Exchange] = {}

    def add(self, event: Event) -> None:
        if isinstance(event, MessageSent):
            for message in event.message.elements():
                if message.kind is MessageKind.REQUEST:
                    self._add_request(event, message)
                elif message.kind is MessageKind.RESPONSE:
                    self._add_reply(event, message)
                else:
                    self._attach(event)
        elif isinstance(event, Unanswered):
            self._add_unanswered(event)
        else:
            self._attach(event)

    def release_old(self) -> list[Exchange]:
        old, recent = self.held[:-_HELD_EXCHANGES], self.held[-_HELD_EXCHANGES:]
        still_open = [exchange for exchange in old if exchange.ended is None][-_HELD_EXCHANGES // 2 :]
        self._hold_only(still_open + recent)
        kept = set(map(id, still_open))
        return [exchange for exchange in old if id(exchange) not in kept]

    def take_ended(self) -> list[Exchange]:
        """Remove and return the exchanges whose callers have their outcome. Later events of those are not joined."""
        if ended := [exchange for exchange in self.held if exchange.ended is not None]:
            self._hold_only([exchange for exchange in self.held if exchange.ended is None][-2 * _HELD_EXCHANGES :])
        return ended

    def exchange_of(self, event: Event) -> Exchange | None:
        return self._by_call.get((event.session, event.call))

    def _hold_only(self, exchanges: list[Exchange]) -> None:
        self.held, self._by_id, self._by_call = [], {}, {}
        for exchange in exchanges:
            self._hold(exchange)

    def _hold(self, exchange: Exchange) -> None:
        first = exchange.request_event
        self.held.append(exchange)
        self._by_id[first.server, first.session, first.sender, exchange.request.id] = exchange
        if first.call is not None:
            self._by_call[first.session, first.call] = exchange

    def _add_request(self, event: MessageSent, request: Message) -> None:
        exchange = self._find(event, event.sender, request.id)
        if exchange is None or event.at == exchange.request_event.at or event.call != exchange.request_event.call:
            exchange = Exchange(request_event=event, request=request)
            self._hold(exchange)
        exchange.events.append(event)
        exchange.deliveries += event.at != event.sender

    def _add_reply(self, event: MessageSent, reply: Message) -> None:
        caller: Party = "client" if event.sender == "server" else "server"
        if exchange := self._find(event, caller, reply.id):
            exchange.events.append(event)
            if event.at != caller and exchange.original_reply is None:
                exchange.original_reply = reply
            if event.at == exchange.request_event.at and exchange.ended is None:
                exchange.reply, exchange.ended = reply, event.time

    def _add_unanswered(self, event: Unanswered) -> None:
        if exchange := self._find(event, event.sender, event.id):
            exchange.events.append(event)
            if event.at != event.sender and event.outcome == "not_sent":
                exchange.deliveries -= 1
            if event.at == exchange.request_event.at and exchange.ended is None:
                exchange.unanswered, exchange.ended = event, event.time

    def _find(self, event: Event, caller: Party, request_id: Id | None) -> Exchange | None:
        # Look up by call id first: clients of the stateless era may use one id at the same time.
        exchange = self.exchange_of(event)
        if exchange and exchange.request.id == request_id and exchange.request_event.sender == caller:
            return exchange
        return self._by_id.get((event.server, event.session, caller, request_id))

    def _attach(self, event: Event) -> None:
        if exchange := self.exchange_of(event):
            exchange.events.append(event)
