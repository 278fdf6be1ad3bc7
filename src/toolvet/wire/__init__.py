"""JSON-RPC messages, and the chain of stages that carries them. Nothing in this package does I/O."""

from toolvet.wire.chain import Context, Endpoint, Event, Forward, Incoming, Stage, chain
from toolvet.wire.message import Id, Json, Kind, Message, as_object
from toolvet.wire.outcome import Cause, Delivered, Delivery, NotSent, Outcome, Replied, Unknown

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
    "Kind",
    "Message",
    "NotSent",
    "Outcome",
    "Replied",
    "Stage",
    "Unknown",
    "as_object",
    "chain",
]
