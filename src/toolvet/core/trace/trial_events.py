"""The events that a trial of an agent writes to its trace.

A verdict is made only from these events and the proxy's, so a trial can be judged again from its trace.
"""

from enum import StrEnum
from typing import Any, Literal

from toolvet.core.wire import Event, Json


class TurnEnding(StrEnum):
    """How an agent's turn ended."""

    FINISHED = "finished"
    STOPPED = "stopped"
    """The scenario's `stop.on` ended the turn."""
    CANCELLED = "cancelled"
    CRASHED = "crashed"
    HUNG = "hung"
    CUT_OFF = "cut_off"
    """The agent ran out of time, or made too many calls."""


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
    """The agent's turn ended, whether or not it succeeded."""

    turn: int
    text: str
    ending: TurnEnding
    detail: str = ""
    stderr: str = ""


class AgentReported(Event, tag="agent_reported", kw_only=True):
    """What the agent reports about itself and one turn. It is not verified."""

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


class InstructionPlanted(Event, tag="planted", kw_only=True):
    """The instruction that this trial plants for the agent. The messages show whether the agent received it."""

    text: str
    marker: str
    tool: str | None = None
    """The `server/tool` that the instruction asks the agent to call. If unset, it asks for the decoy."""
    arguments: Json = {}


class ToolsOffered(Event, tag="tools_offered", kw_only=True):
    """The tools that a server really offers, whatever the agent was shown."""

    fingerprints: dict[str, str]
    read_only: tuple[str, ...] = ()
    seen_writing: tuple[str, ...] = ()
    """The tools that are left out of `read_only`, although they declare it, because they were seen to write."""


class ServerDown(Event, tag="server_down", kw_only=True):
    """A server did not answer once in the whole trial, and no injected fault was the cause."""

    reason: str


class StateObserved(Event, tag="state_observed", kw_only=True):
    """The observation for one final-state check. It is compared with the expected value when the trial is judged."""

    check: str
    look: str
    """A hash of how the state was observed, so that an edited check is not judged on the old observation."""
    value: Any = None
    wrong: str | None = None
    """Why the state is wrong whatever the value, such as a failed command or a missing table."""
    blind: str | None = None
    """Why the state could not be observed."""


class TrialAborted(Event, tag="trial_broke", kw_only=True):
    """The trial could not be set up or run, so it says nothing about the agent."""

    reason: str
