"""An exchange travels through a chain of stages to an endpoint.

Recording, policy and faults are all stages, and a process, an HTTP server and a recording are all endpoints,
so every command is a different chain over the same parts. To cancel an exchange, cancel its asyncio task:
the endpoint tells the server in the way that its transport and era require.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Annotated, NamedTuple, Protocol

from msgspec import Meta, Struct

from toolvet.core.wire.message import Json, Message
from toolvet.core.wire.outcome import Outcome


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """The base of all trace events. `toolvet.trace` defines the subclasses, and fills in `seq` and `time`."""

    seq: int = 0
    time: Annotated[float, Meta(ge=0, lt=1e11)] = 0.0
    """Seconds since 1970."""
    server: str | None = None
    session: str | None = None
    call: str | None = None


class UnapprovedRequest(NamedTuple):
    """An HTTP request that a confined server made during a call, and that only a person can allow."""

    operations: tuple[str, ...]
    text: str
    """Its method, its URL and its body."""
    digest: str
    is_awaited: Callable[[], bool]
    """Tells whether its call is still running."""


class Context(Struct, kw_only=True):
    """What the stages know about one exchange, besides its message."""

    server: str
    session: str
    call: str
    """The id of one logical call, which stays the same across its `input_required` rounds and task polls."""
    emit: Callable[[Event], None]
    identity: str | None = None
    task: str | None = None
    claims: Json | None = None
    """The claims of the caller's JWT, if it sent one."""
    offers_forms: bool = False
    """Whether this modern request says that its client can show a form, even if the server is not told so."""
    headers: Mapping[str, str] | None = None
    """The caller's `mcp-*` and `last-event-id` headers in lower case, if it came over HTTP."""
    related: "Incoming | None" = None
    """Receives the server's messages about this exchange before the reply. If unset, the session receives them."""
    to_caller: "Incoming | None" = None
    """Writes to the caller's own stream for this exchange, if it has one, without passing any stage."""
    cancellation: Message | None = None
    """The caller's own `notifications/cancelled`, to pass on in place of ours when the exchange is cancelled."""
    on_interruption: Callable[[], Awaitable[None]] | None = None
    """Called when the server ends this exchange's event stream early, so that the caller can resume the stream."""
    was_sent: bool = False
    """Set when the message leaves for the server. If a stage crashes after that, the outcome is unknown."""
    reads_only: bool = False
    """Whether a confined server may send only reads to its services during this call."""
    ask_about_request: Callable[[UnapprovedRequest], Awaitable[str | None]] | None = None
    """Holds a request for a person. It returns None if they allow it, and otherwise the reason for refusing it."""
    changed_nothing: bool = False
    """Set when a call has failed, and none of the requests through which it acts has left."""

    def record(self, event: Event) -> None:
        """Add an event to the trace, labelled with this exchange's server, session and call."""
        event.server, event.session, event.call = self.server, self.session, self.call
        self.emit(event)


Forward = Callable[[Message, Context], Awaitable[Outcome]]
"""Sends a message through the rest of the chain."""
Stage = Callable[[Message, Context, Forward], Awaitable[Outcome]]
"""One step of a chain. It may answer a message itself, or pass it on with the given `Forward`."""
Incoming = Callable[[Message], Awaitable[Outcome]]
"""Receives each message of a server that answers no open request. A `Replied` outcome goes back to the server."""


class Endpoint(Protocol):
    """The end of a chain: a connection to a server, or a recording. It reports failures as outcomes, not exceptions."""

    @property
    def transport(self) -> str: ...

    @property
    def closed(self) -> bool:
        """Whether the server has exited or forgotten the session, so that the next call needs a new endpoint."""

    async def open(self, incoming: Incoming) -> None:
        """Start or connect to the server. If that fails, every later `send` returns `NotSent` with the reason."""

    async def send(self, message: Message, context: Context) -> Outcome: ...

    async def close(self) -> None: ...


def chain(stages: Sequence[Stage], end: Forward) -> Forward:
    """Combine the stages into one function that passes a message through each in order, and then to `end`."""
    for stage in reversed(stages):
        end = _bind_stage(stage, end)
    return end


def _bind_stage(stage: Stage, forward: Forward) -> Forward:
    # For speed: CPython inlines calls of functions and bound methods, but not calls of objects with `__call__`.
    call = stage if isinstance(stage, FunctionType | MethodType) else MethodType(type(stage).__call__, stage)
    return lambda message, context: call(message, context, forward)
