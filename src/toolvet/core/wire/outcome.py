"""The ways in which an exchange can end.

The important difference is between *not sent* and *unknown*. The first may be tried again. After the second the tool
may have run, so toolvet never repeats the call on its own.
"""

from enum import StrEnum

from msgspec import Struct

from toolvet.core.wire.message import Message


class Cause(StrEnum):
    """Why an exchange ended without a reply."""

    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    UNREACHABLE = "unreachable"
    """The program did not start, or the address did not answer."""
    CLOSED = "closed"
    """The server exited, or the connection dropped."""
    CREDENTIALS = "credentials"
    SESSION_EXPIRED = "session_expired"
    HTTP_STATUS = "http_status"
    """An HTTP answer that held no JSON-RPC reply."""
    LIMIT = "limit"
    PROTOCOL = "protocol"
    FAULT = "fault"
    INTERNAL = "internal"
    """toolvet itself failed, as when its trace cannot be written."""


class Delivery(Struct, frozen=True, omit_defaults=True):
    """What the serving transport must do with an outcome, beyond writing its message."""

    status: int | None = None
    """The HTTP status, where it is not the usual one."""
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    """An HTTP body that is not a JSON-RPC message."""
    drip_s: float = 0.0
    """Spread the bytes of the reply over this many seconds."""
    disconnect: bool = False
    silent: bool = False
    """Send nothing, and leave the caller waiting."""


class Replied(Struct, frozen=True):
    """The other side answered, with a result or an error."""

    message: Message
    delivery: Delivery | None = None


class Delivered(Struct, frozen=True):
    """A message that expects no reply was sent."""

    delivery: Delivery | None = None


class NotSent(Struct, frozen=True):
    """The message did not get through, so the other side certainly did not act on it."""

    cause: Cause
    detail: str
    delivery: Delivery | None = None


class Unknown(Struct, frozen=True):
    """The message was sent and no reply came back, so the other side may have acted on it."""

    cause: Cause
    detail: str
    delivery: Delivery | None = None


Outcome = Replied | Delivered | NotSent | Unknown
