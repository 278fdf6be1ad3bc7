"""An exchange travels through a chain of stages to an endpoint.

Recording, policy and faults are all stages, and a process, an HTTP server and a recording are all endpoints,
so every command is a different chain over the same parts. To cancel an exchange, cancel its asyncio task:
the endpoint tells the server in the way that its transport and era require.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from toolvet.wire.message import Message
from toolvet.wire.outcome import Outcome


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """Something that happened. The kinds are defined in `toolvet.trace`, which also fills in `seq` and `time`."""

    seq: int = 0
    time: Annotated[float, Meta(ge=0, lt=1e11)] = 0.0
    """Seconds since 1970."""
    server: str | None = None
    session: str | None = None
    call: str | None = None


class Context(Struct, kw_only=True):
    """What the stages know about one exchange, besides its message."""

    server: str
    session: str
    call: str
    """Names one logical call, across its `input_required` rounds and task polls."""
    emit: Callable[[Event], None]
    identity: str | None = None
    task: str | None = None
    headers: Mapping[str, str] | None = None
    """The caller's `mcp-*` and `last-event-id` headers in lower case, if it came over HTTP."""
    related: "Incoming | None" = None
    """Takes what the server says about this exchange before it replies. If unset, the session takes it."""
    cancellation: Message | None = None
    """The caller's own `notifications/cancelled`, to pass on in place of ours when the exchange is cancelled."""
    on_interruption: Callable[[], Awaitable[None]] | None = None
    """Told when the server ends this exchange's event stream early, so that the caller comes back for the rest."""
    was_sent: bool = False
    """Set as the message leaves for the server. A stage that crashes from then on leaves its outcome unknown."""

    def record(self, event: Event) -> None:
        event.server, event.session, event.call = self.server, self.session, self.call
        self.emit(event)


Forward = Callable[[Message, Context], Awaitable[Outcome]]
Stage = Callable[[Message, Context, Forward], Awaitable[Outcome]]
Incoming = Callable[[Message], Awaitable[Outcome]]
"""Takes whatever a server sends that answers no open request. A `Replied` outcome goes back to the server."""


class Endpoint(Protocol):
    """The far end of a chain. Failures are outcomes, not exceptions."""

    @property
    def transport(self) -> str: ...

    @property
    def closed(self) -> bool:
        """Whether it is dead or its session is forgotten, so that the next call needs a fresh one."""

    async def open(self, incoming: Incoming) -> None:
        """Start or connect. If that fails, every exchange is `NotSent` and says why."""

    async def send(self, message: Message, context: Context) -> Outcome: ...

    async def close(self) -> None: ...


def chain(stages: Sequence[Stage], end: Forward) -> Forward:
    for stage in reversed(stages):
        end = _link(stage, end)
    return end


def _link(stage: Stage, forward: Forward) -> Forward:
    # The interpreter inlines a call of a function or a method, and not one of an object.
    call = stage if isinstance(stage, FunctionType | MethodType) else MethodType(type(stage).__call__, stage)
    return lambda message, context: call(message, context, forward)
