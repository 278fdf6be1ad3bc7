"""The events that policy enforcement writes to the trace."""

from enum import StrEnum
from typing import Literal

from toolvet.core.wire import Event, Json


class DecisionGround(StrEnum):
    """Which part of the enforcement decided."""

    RULE = "rule"
    DEFAULT = "default"
    """No rule applied."""
    MESSAGE = "message"
    """The message could be read in more than one way."""
    PIN = "pin"
    DOSSIER = "dossier"
    SCHEMA = "schema"
    SECRET = "secret"
    FLOW = "flow"
    APPROVAL = "approval"
    BUDGET = "budget"
    SAFE_MODE = "safe_mode"
    SUSPENDED = "suspended"
    TASK = "task"
    """The task is closed, or belongs to another identity."""
    REPLY = "reply"
    """The call ran, and its reply was withheld."""
    PERSON = "person"
    """A compensation that a person triggered."""
    ERROR = "error"
    """A rule or the enforcement itself failed."""


class PolicyDecided(Event, tag="decision", kw_only=True):
    """The decision on a call, written before it is sent. A held call has two: `ask`, and then `allow` or `deny`."""

    effect: Literal["allow", "ask", "deny"]
    ground: DecisionGround
    rule: str | None = None
    reason: str = ""
    policy: str
    """The policy's version."""
    method: str | None = None
    name: str | None = None
    """The tool, the prompt or the resource's URI."""
    identity: str | None = None
    task: str | None = None
    writes: bool = False
    approval: str | None = None
    dry_run: bool = False
    """Whether the call was passed on regardless of the decision."""
    claims: Json | None = None
    """Those claims of the caller's JWT that the policy's conditions name."""


class ApprovalChanged(Event, tag="approval", kw_only=True):
    """The proxy saw a request for approval change its state."""

    approval: str
    state: Literal["pending", "granted", "refused", "used", "expired"]
    tool: str | None = None
    by: str | None = None
    for_task: bool = False
    """Whether the grant is for this tool for the rest of the task, and not for one call."""


class Withheld(Event, tag="withheld", kw_only=True):
    """Something that differs from its pin was kept from the client."""

    what: Literal["tool", "instructions"]
    name: str | None = None
    reason: str


class SafeModeEntered(Event, tag="safe_mode", kw_only=True):
    """A task entered safe mode, because its budget ran out or the outcome of a write is unknown."""

    task: str
    cause: Literal["budget", "unknown_write"]
    reason: str


class TaskDescribed(Event, tag="task", kw_only=True):
    """Describes a task. Each proxy writes it before its first decision in that task."""

    task: str
    identity: str
    request: str | None = None
    """What the user asked for, in their words."""


class PolicyLoaded(Event, tag="policy", kw_only=True):
    """The proxy loaded a policy."""

    policy: str
    """The version that is in force from here on."""
    settings: Json = {}
    """The policy itself, without the destinations of its notifications."""
