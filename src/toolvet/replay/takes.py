"""Extract from a trace the exchanges that can be replayed.

Only what was recorded at the server counts, so a refusal by policy or an injected fault is never replayed.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from toolvet.trace import Sent, Unanswered
from toolvet.wire import Event, Id, Kind, Message
from toolvet.wire.revisions import META_SUBSCRIPTION

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class Take(Struct, eq=False):
    """A request as the server received it, the messages that the server sent because of it, and its reply."""

    server: str
    request: Message
    said: list[Message] = field(default_factory=list)
    """The server's notifications, and its requests to the client."""
    reply: Message | None = None


def takes_of(events: Iterable[Event]) -> list[Take]:
    """Return the exchanges in the order of their requests. Only a subscription is kept without a reply."""
    takes: list[Take] = []
    sessions: dict[tuple[str | None, str | None], _Session] = defaultdict(lambda: _Session(takes))
    for event in events:
        if isinstance(event, Sent) and event.at == "server":
            for message in event.message.elements():
                sessions[event.server, event.session].add(event, message)
        elif isinstance(event, Unanswered) and (event.at, event.sender) == ("server", "client"):
            sessions[event.server, event.session].end(event.call, event.id)
    return [take for take in takes if take.reply or (take.request.method == LISTEN and take.said)]


class _Session:
    """Collects the exchanges of one recorded session."""

    def __init__(self, takes: list[Take]) -> None:
        self._takes = takes
        self._open: dict[tuple[str | None, Id | None], Take] = {}
        self._last_call: Take | None = None

    def add(self, event: Sent, message: Message) -> None:
        if event.sender == "client":
            if message.kind is Kind.REQUEST:
                self._begin(event, message)
        elif message.kind is Kind.RESPONSE:
            if take := self.end(event.call, message.id):
                take.reply = message
        elif message.method and (take := self._occasion_of(message, event.call)):
            take.said.append(message)

    def _begin(self, event: Sent, request: Message) -> None:
        take = self._open[event.call, request.id] = Take(event.server or "server", request)
        self._takes.append(take)
        if request.tool:
            self._last_call = take

    def end(self, call: str | None, request_id: Id | None) -> Take | None:
        return self._open.pop((call, request_id), None)

    def _occasion_of(self, message: Message, call: str | None) -> Take | None:
        """Find the exchange that a server's notification or request belongs to."""
        if message.method == ACKNOWLEDGED:
            subscription = message.meta.get(META_SUBSCRIPTION)
            fitting = [key for key, take in self._open.items() if take.request.id == subscription]
        elif (token := message.params.get("progressToken")) is not None:
            fitting = [key for key, take in self._open.items() if take.request.meta.get("progressToken") == token]
        elif message.kind is Kind.REQUEST or message.method == "notifications/message":
            fitting = [key for key, take in self._open.items() if take.request.method not in (LISTEN, "initialize")]
        else:
            return self._last_call  # Lists and resources change because of a call, often just after its reply.
        return self._open[next((key for key in fitting if key[0] == call), fitting[-1])] if fitting else None
