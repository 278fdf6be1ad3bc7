"""How an audit's trace is divided, and what the audit adds to the sensors' events.

A *run* is one life of a server, from fresh state. It is cut into *windows*. Each window's event comes first, and
the sensor events that follow belong to it.
"""

from enum import StrEnum
from typing import Literal

from toolvet.wire import Event, Json

Purpose = Literal["explore", "reproduce"]
Phase = Literal["startup", "call", "idle", "shutdown"]


class Verdict(StrEnum):
    WORKED = "worked"
    EMPTY = "empty"
    """No error, and nothing to show: "no matches", an empty list."""
    FAILED = "failed"
    UNANSWERED = "unanswered"


class RunStarted(Event, tag="run_started", kw_only=True):
    purpose: Purpose
    sandboxed: bool
    workspace: str | None = None
    configured: tuple[str, ...] = ()
    """The hosts and paths that the configuration names."""
    own_secrets: tuple[str, ...] = ()
    """The decoys that stand in for the server's own credentials."""
    variable_secrets: tuple[str, ...] = ()
    """The decoys that are in its environment."""


class WindowClosed(Event, tag="window", kw_only=True):
    phase: Phase
    tool: str | None = None
    arguments: Json = {}
    verdict: Verdict | None = None
    leaked: tuple[str, ...] = ()
    """The decoys that were recognised in what the server said."""
    relays: tuple[str, ...] = ()
    """Files whose text the reply passes on."""


class ToolsListed(Event, tag="tools_listed", kw_only=True):
    """Written for the first list, and for each list that differs from the one before."""

    tools: tuple[Json, ...]
    instructions: str | None = None


class ContentCompared(Event, tag="content_compared", kw_only=True):
    """What a write meant, in words of text, database rows or archive parts, with times and random ids left out."""

    path: str
    format: Literal["text", "sqlite", "zip", "git_index"]
    kept: int = 0
    lost: int = 0
    gained: int = 0
    lost_sample: tuple[str, ...] = ()
    echoes: bool = False
    """What was lost or gained includes a value from the arguments of this run's calls."""
