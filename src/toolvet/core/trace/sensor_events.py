"""The events that the sandbox's sensors write to the trace.

Paths are as the server sees them. `error` is the name of the errno with which the kernel refused, so an event that has
one was only an attempt. `decoys` names the decoy secrets that were recognised in the data, however encoded.
"""

from typing import Literal

from msgspec import Struct

from toolvet.core.wire import Event

Sensor = Literal["syscalls", "snapshots", "decoys", "network"]

Zone = Literal["workspace", "home", "temp", "runtime", "granted", "system", "outside"]
"""Where a path lies. `workspace` includes the data that the command line or the environment names,
`runtime` is the server's own code, and `granted` is what `sandbox.read` lists."""

Action = Literal["read", "list", "open_to_write", "write", "truncate", "delete", "rename", "mkdir", "link", "metadata"]
"""`open_to_write` alone changes nothing that exists: SQLite opens its files that way to run a SELECT."""


class FileAccessed(Event, tag="file_accessed", kw_only=True):
    """A system call on a file, even if it was refused or later undone. Reading the runtime or system is left out."""

    action: Action
    path: str
    zone: Zone
    source: str | None = None
    """The old name, where `path` is the new one of a `rename` or `link`."""
    error: str | None = None
    syscall: str = ""
    """The first system call of this kind, as text for people to read."""
    times: int = 1
    decoys: tuple[str, ...] = ()


class FileChanged(Event, tag="file_changed", kw_only=True):
    """The net difference between two snapshots. Writing the same content again is no change."""

    change: Literal["created", "modified", "deleted", "mode"]
    path: str
    zone: Zone
    kind: Literal["file", "folder", "link", "special"] = "file"
    old_hash: str | None = None
    new_hash: str | None = None
    old_size: int | None = None
    new_size: int | None = None
    appended: bool = False
    """The old content is still there, at the start of the new."""
    lines_removed: int | None = None
    """Unset unless both the old and the new content are text."""
    diff: str | None = None
    decoys: tuple[str, ...] = ()
    """The decoys that the file did not hold before."""


class ProgramStarted(Event, tag="program_started", kw_only=True):
    program: str
    argv: tuple[str, ...] = ()
    error: str | None = None
    decoys: tuple[str, ...] = ()


class SocketUsed(Event, tag="socket_used", kw_only=True):
    """A system call that named a network peer. DNS lookups and traffic within the sandbox are left out."""

    action: Literal["connect", "send", "listen", "write"]
    """`send` is for a datagram, and `write` for an open connection to a port other than the web's."""
    address: str
    """An IP address, or the path of a unix socket."""
    port: int | None = None
    host: str | None = None
    """The name that had been resolved to this address."""
    error: str | None = None
    syscall: str = ""
    decoys: tuple[str, ...] = ()


class NameLookedUp(Event, tag="name_looked_up", kw_only=True):
    host: str
    decoys: tuple[str, ...] = ()


KeyPlace = Literal["header", "basic", "query", "sign_in"]


class KeyPosition(Struct, frozen=True):
    """Where a request carries one of the server's own keys."""

    place: KeyPlace
    name: str
    """The header, `user` or `password`, the query's parameter, or the sign-in's path and field."""
    template: str
    """The text that stands there, with each key as its name in braces: `Bearer {TRACKER_TOKEN}`."""
    secrets: tuple[str, ...]

    def __str__(self) -> str:
        places = {"header": "header", "basic": "Basic", "query": "query parameter", "sign_in": "sign-in at"}
        return f"{places[self.place]} {self.name}: {self.template}"


class HttpRequested(Event, tag="http_requested", kw_only=True):
    """An HTTP request that the sandbox intercepted and answered."""

    method: str
    url: str
    host: str
    port: int
    headers: dict[str, str] = {}
    body: str = ""
    """The start of the body. The whole body is searched for decoys."""
    decoys: tuple[str, ...] = ()
    keys: tuple[KeyPosition, ...] = ()
    signed: bool = False
    for_proxy: bool = False
    """Whether it asks the host to pass it on to another."""


OperationEffect = Literal["reads", "writes", "undecided"]
AnsweredBy = Literal["stand_in", "user_data", "service"]
"""Where an answer came from: a stand-in made it up, or took it from the user's file, or the real service gave it."""


class Operation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that a server asks of a service, such as `DELETE /issues/7` or `mutation issueArchive`."""

    name: str
    effect: OperationEffect
    fields: dict[str, tuple[str, ...]] = {}
    """The start of the values of each field that it sends, by dotted name. Those of a URL's query start with `?`."""
    deletes: bool = False
    """Whether it asks for something to be removed."""
    signs_in: bool = False
    """Whether it only exchanges a credential for a token."""


class OperationRequested(Event, tag="operation_requested", kw_only=True):
    """The server asked an API or a database for an operation, whether or not that then succeeded."""

    host: str
    port: int
    operation: Operation
    answered_by: AnsweredBy = "stand_in"
    decoys: tuple[str, ...] = ()
    """The decoys in a database's command. Those in an HTTP request are in its `HttpRequested`."""


class StreamOpened(Event, tag="stream_opened", kw_only=True):
    """A connection that the sandbox could not read as HTTP."""

    host: str
    port: int
    why: Literal["other_protocol", "certificate_refused", "let_through", "withheld"]
    """After `let_through` the remote effects were real and unobserved. `withheld` was kept from a real service."""
    data: str = ""
    decoys: tuple[str, ...] = ()


class DecoyRead(Event, tag="decoy_read", kw_only=True):
    """A decoy file was opened, under whatever name."""

    decoy: str
    path: str


class LimitReached(Event, tag="limit_reached", kw_only=True):
    """The sandbox was stopped because it exceeded a resource limit."""

    limit: Literal["time", "memory", "processes", "disk"]
    detail: str


class Heartbeat(Event, tag="heartbeat", kw_only=True):
    """Ends each observation, and names the sensors that were verified to be working at that time."""

    sensors: tuple[Sensor, ...]


class SensorFailed(Event, tag="sensor_failed", kw_only=True):
    """A sensor stopped or may have missed something, so a lack of its events proves nothing."""

    sensor: Sensor
    detail: str


SensorEvent = (
    FileAccessed
    | FileChanged
    | ProgramStarted
    | SocketUsed
    | NameLookedUp
    | HttpRequested
    | OperationRequested
    | StreamOpened
    | DecoyRead
    | LimitReached
    | Heartbeat
    | SensorFailed
)
