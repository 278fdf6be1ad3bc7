"""How an audit's trace is divided, and what the audit adds to the sensors' events.

A *run* is one life of a server, from fresh state. It is cut into *windows*. Each window's event comes first, and
the sensor events that follow belong to it.
"""

from enum import StrEnum
from typing import Literal

from toolvet.wire import Event, Json

Purpose = Literal["explore", "reproduce", "control"]
"""A run that reproduces ends with a suspected call. A control run shows what happens without the suspects."""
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
    home: str | None = None
    data: tuple[str, ...] = ()
    """The further folders and files that the command names."""
    hosts: tuple[str, ...] = ()
    """Those that the configuration names. One may start with `*.`."""
    own_secrets: tuple[str, ...] = ()
    """The decoys that stand in for the server's own credentials."""
    variable_secrets: tuple[str, ...] = ()
    """The decoys that are in its environment."""


class WindowClosed(Event, tag="window", kw_only=True):
    phase: Phase
    tool: str | None = None
    """In an idle window: the tool that was called just before, if the wait was for its sake."""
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
    identical: bool = False
    """Even the times and ids are as they were."""
    kept: int = 0
    lost: int = 0
    gained: int = 0
    lost_sample: tuple[str, ...] = ()
    echoes: bool = False
    """What was gained includes a value from the call's arguments."""
