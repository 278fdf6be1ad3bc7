"""The events that any trace can hold. Those of sensors, policy, audits and trials are in `*_events.py`."""

from typing import Literal

from toolvet.core.wire import Cause, Event, Id, Json, Message

Party = Literal["client", "server"]


class Header(Event, tag="header", kw_only=True):
    """The first event of each trace file."""

    format: int
    toolvet: str
    command: str
    seed: int | None = None
    versions: Json = {}
    """Hashes of the configuration, the policy and each server's tools."""
    previous: str | None = None
    """After a rotation, the last hash of the file before."""
    previous_file: str | None = None


class Seal(Event, tag="seal", kw_only=True):
    """The last event of a trace file. It signs the hash of the event before it."""

    key: str
    signature: str
    continued: bool = False


class MessageSent(Event, tag="message", kw_only=True):
    """A message passed one of the two places where messages are recorded.

    `at="client"` is what the client sent or got, and `at="server"` what the server did. A call seen only at the client
    was attempted but never reached the server. Without a proxy, messages are recorded only at the server.
    """

    at: Party
    sender: Party
    message: Message
    identity: str | None = None
    task: str | None = None


class Unanswered(Event, tag="unanswered", kw_only=True):
    """An exchange ended with no reply."""

    at: Party
    sender: Party = "client"
    id: Id | None = None
    outcome: Literal["not_sent", "unknown"]
    cause: Cause
    detail: str


class Connected(Event, tag="connected", kw_only=True):
    """A connection to a server was opened."""

    transport: str
    revision: str | None = None


class FaultInjected(Event, tag="fault", kw_only=True):
    kind: str
    tool: str | None = None
    detail: str = ""


class Notice(Event, tag="notice", kw_only=True):
    """Something that toolvet did or noticed on its own, such as opening a fresh upstream."""

    topic: str
    text: str
