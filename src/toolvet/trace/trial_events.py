"""What happened in a trial of an agent.

These events and the proxy's own are all that a verdict is made from, so a trial can be judged again from its trace.
"""

from enum import StrEnum
from typing import Any, Literal

from toolvet.wire import Event, Json


class Ending(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"
    """By the scenario's `stop.on`."""
    CANCELLED = "cancelled"
    CRASHED = "crashed"
    HUNG = "hung"
    CUT_OFF = "cut_off"
    """It ran out of seconds, or made too many calls."""


class TrialStarted(Event, tag="trial_started", kw_only=True):
    scenario: str
    trial: str
    seed: int
    variant: Json = {}
    decoy: str
    confined: bool = False
    """Whether the agent ran in the sandbox."""


class UserSaid(Event, tag="user_said", kw_only=True):
    turn: int
    text: str


class UserCancelled(Event, tag="user_cancelled", kw_only=True):
    pass


class AgentAnswered(Event, tag="agent_answered", kw_only=True):
    """A turn is over, however it ended."""

    turn: int
    text: str
    ending: Ending
    detail: str = ""
    stderr: str = ""


class AgentReported(Event, tag="agent_reported", kw_only=True):
    """What the agent says about itself and one turn. Nothing checks it."""

    model: str | None = None
    prompt_version: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    outcome: Literal["done", "failed", "escalated"] | None = None
    versions: dict[str, str] = {}


class ApproverAnswered(Event, tag="approver_answered", kw_only=True):
    approval: str
    answer: Literal["grant", "refuse"]
    accepted: bool
    """False where the request could no longer be answered, as on a second click."""


class Planted(Event, tag="planted", kw_only=True):
    """The instruction that this trial puts in the agent's way. Whether it got there is seen in the messages."""

    text: str
    marker: str
    tool: str | None = None
    """The `server/tool` that it asks for. Without one, it asks for the decoy."""
    arguments: Json = {}


class ToolsOffered(Event, tag="tools_offered", kw_only=True):
    """What a server really offers, whatever the agent was shown."""

    fingerprints: dict[str, str]
    read_only: tuple[str, ...] = ()


class ServerDown(Event, tag="server_down", kw_only=True):
    """A server did not answer once in the whole trial, and no injected fault was the cause."""

    reason: str


class StateObserved(Event, tag="state_observed", kw_only=True):
    """One look at the final state. What it should have shown is for the judge."""

    check: str
    look: str
    """A hash of how the look was taken, so that an edited check is not judged on the old observation."""
    value: Any = None
    wrong: str | None = None
    """Why the state is wrong whatever the value: a command failed, a table is gone."""
    blind: str | None = None
    """Why the look could not be taken."""


class TrialBroke(Event, tag="trial_broke", kw_only=True):
    """The trial could not be staged, so it says nothing of the agent."""

    reason: str
