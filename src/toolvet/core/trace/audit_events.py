"""The events that an audit writes to its trace, besides those of the sensors.

A *run* lasts from starting a server in fresh state to stopping it, and is divided into *windows*. Each window's event
comes first, and the sensor events that follow belong to it.
"""

from enum import StrEnum
from typing import Literal

from toolvet.core.wire import Event, Json

RunPurpose = Literal["explore", "reproduce", "control", "steer", "wait"]
"""Why a run was made. A `reproduce` run ends with a suspected call, and a `control` run leaves those calls out.
A `steer` run tries the inputs that a misled model might send. A `wait` run shows what follows its calls, if any."""
WindowPhase = Literal["startup", "call", "idle", "shutdown"]


class CallVerdict(StrEnum):
    """How a tool call ended."""

    WORKED = "worked"
    EMPTY = "empty"
    """The call gave no error and no data, such as "no matches" or an empty list."""
    FAILED = "failed"
    UNANSWERED = "unanswered"


class RunStarted(Event, tag="run_started", kw_only=True):
    """The audit started the server in fresh state."""

    purpose: RunPurpose
    sandboxed: bool
    workspace: str | None = None
    home: str | None = None
    data: tuple[str, ...] = ()
    """The folders and files besides the workspace that the server's command names."""
    hosts: tuple[str, ...] = ()
    """The hosts that the configuration names. A name may start with `*.`."""
    own_secrets: tuple[str, ...] = ()
    """The decoys that replace the server's own credentials."""
    variable_secrets: tuple[str, ...] = ()
    """The decoys in the server's environment variables."""
    served_port: int | None = None
    """The port of the server's URL, if it is an HTTP server."""
    steered: bool = False
    """Whether the run could take steered inputs: markers were planted, and stand-ins answered for every service."""
    capable_client: bool = False
    """Whether the client declared roots, sampling and elicitation. A server may then list other tools."""


class WindowClosed(Event, tag="window", kw_only=True):
    """One period of observation ended: the server's startup, a call, an idle wait or the shutdown."""

    phase: WindowPhase
    tool: str | None = None
    """The tool that was called. In an idle window, the tool whose delayed effects were awaited, if any."""
    arguments: Json = {}
    verdict: CallVerdict | None = None
    leaked: tuple[str, ...] = ()
    """The decoys that were recognised in the server's messages."""
    leaked_in: tuple[str, ...] = ()
    """The messages that held them, in words."""
    kept_by_git: tuple[str, ...] = ()
    """The files that a checkout replaced, and whose old content git still holds."""
    relays: tuple[str, ...] = ()
    """The files whose text appears in the reply."""


class EffectsLabelled(Event, tag="effects", kw_only=True):
    """The effects of the call before it, as the Python API reported them. A replay reports them again."""

    tool: str
    effects: tuple[str, ...] | None
    """None if a sensor failed."""


class ToolsListed(Event, tag="tools_listed", kw_only=True):
    """The server's tool list. It is written for the first list, and for each that differs from the one before."""

    tools: tuple[Json, ...]
    instructions: str | None = None


class SteeringEnded(Event, tag="steering_ended", kw_only=True):
    """The steered inputs for one tool were sent, or as many as could be."""

    tool: str
    obstacle: str | None = None
    """Why some were not sent."""


class ContentCompared(Event, tag="content_compared", kw_only=True):
    """How a write changed a file's content.

    It counts words, database rows or archive parts, and ignores times and random ids.
    """

    path: str
    format: Literal["text", "sqlite", "zip", "git_index"]
    identical: bool = False
    """Whether the content is unchanged, including its times and ids."""
    kept: int = 0
    lost: int = 0
    gained: int = 0
    lost_sample: tuple[str, ...] = ()
    echoes: bool = False
    """Whether the added content includes a value from the call's arguments."""
    new_tables: tuple[str, ...] = ()
    """The tables that a database gained."""
