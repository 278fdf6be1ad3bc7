"""The events about the HTTP requests of a server whose key stays outside and whose operations are checked."""

from typing import Literal

from toolvet.core.trace.sensor_events import OperationEffect
from toolvet.core.wire import Event


class OperationDecided(Event, tag="operation", kw_only=True):
    """A confined server asked a real service for an operation. It has the `call` that it belongs to, if any."""

    host: str
    port: int
    operation: str
    effect: OperationEffect
    outcome: Literal["sent", "refused", "unreachable"]
    """After `unreachable`, the operation was allowed, but no connection to the service could be made."""
    reason: str = ""
    """Why it was not sent, or why it would have been refused in a dry run."""
    tool: str | None = None
    dry_run: bool = False
    """Whether it was passed on only because this was a dry run."""
