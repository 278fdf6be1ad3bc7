"""JSON-RPC messages, and the chain of stages that carries them. Nothing in this package does I/O."""

from toolvet.core.wire.chain import Context, Endpoint, Event, Forward, Incoming, Stage, UnapprovedRequest, chain
from toolvet.core.wire.message import Id, Json, Message, MessageKind, as_object, map_strings
from toolvet.core.wire.outcome import Cause, Delivered, Delivery, NotSent, Outcome, Replied, Unknown

__all__ = [
    "Cause",
    "Context",
    "Delivered",
    "Delivery",
    "Endpoint",
    "Event",
    "Forward",
    "Id",
    "Incoming",
    "Json",
    "Message",
    "MessageKind",
    "NotSent",
    "Outcome",
    "Replied",
    "Stage",
    "UnapprovedRequest",
    "Unknown",
    "as_object",
    "chain",
    "map_strings",
]
