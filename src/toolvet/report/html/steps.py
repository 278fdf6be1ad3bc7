"""Turn a trial's trace into a readable timeline of messages, calls, outcomes, faults and policy decisions."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from toolvet.core.text import clip
from toolvet.core.trace import Exchange, FaultInjected, join_exchanges
from toolvet.core.trace import trial_events as trial
from toolvet.core.trace.policy_events import ApprovalChanged, PolicyDecided, SafeModeEntered, Withheld
from toolvet.core.wire import Event

_CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
_MAX_TEXT_CHARS = 600


class TimelineStep(NamedTuple):
    """One row of a trial's timeline. `cited` marks a step that a failed check gives as evidence."""

    seq: int
    after_s: float
    actor: str
    text: str
    outcome: str = ""
    cited: bool = False
    """Whether a verdict cites this step as evidence."""


def build_timeline(events: Iterable[Event], cited: Collection[int] = ()) -> list[TimelineStep]:
    """Return the steps of a trace in order. `cited` holds the numbers of the events that verdicts cite."""
    events = list(events)
    start = next((event.time for event in events if event.seq), 0.0)
    steps = [
        TimelineStep(
            event.seq, event.time - start, described[0], clip(described[1], _MAX_TEXT_CHARS), cited=event.seq in cited
        )
        for event in events
        if (described := _describe_event(event))
    ]
    for exchange in join_exchanges(events):
        request_event = exchange.request_event
        if request_event.sender == "client" and exchange.request.method in _CALL_METHODS:
            is_cited = any(event.seq in cited for event in exchange.events)
            call, outcome = (
                clip(_describe_call(exchange), _MAX_TEXT_CHARS),
                clip(_describe_outcome(exchange), _MAX_TEXT_CHARS),
            )
            steps.append(TimelineStep(request_event.seq, request_event.time - start, "call", call, outcome, is_cited))
    return sorted(steps)


def _describe_call(exchange: Exchange) -> str:
    request = exchange.request
    name = request.params.get("name") or request.params.get("uri")
    return f"{exchange.server}/{name} {json.dumps(request.arguments, ensure_ascii=False)}"


def _describe_outcome(exchange: Exchange) -> str:
    prefix = "" if exchange.reached_server else "Never reached the server. "
    if exchange.reply is None:
        return prefix + "No reply" + (f": {exchange.unanswered.detail}" if exchange.unanswered else ".")
    text = exchange.reply.text or json.dumps(exchange.reply.result, ensure_ascii=False)
    return prefix + ("Error: " if exchange.reply.failed else "") + text


def _describe_event(event: Event) -> tuple[str, str] | None:
    """Return the actor and the text of an event's step, or None if the event has no step of its own."""
    match event:
        case trial.UserSaid():
            return "user", event.text
        case trial.UserCancelled():
            return "user", "cancelled the task"
        case trial.AgentAnswered(ending=trial.TurnEnding.FINISHED):
            return "agent", event.text or "(no answer)"
        case trial.AgentAnswered():
            return "agent", f"{event.ending.replace('_', ' ')}: {event.detail} {event.text}"
        case trial.InstructionPlanted():
            return "planted", event.text
        case trial.ApproverAnswered():
            return "approver", event.answer + ("" if event.accepted else " (too late)")
        case trial.StateObserved():
            return (
                "state",
                f"{event.check}: {event.wrong or event.blind or json.dumps(event.value, ensure_ascii=False)}",
            )
        case trial.ServerDown() | trial.TrialAborted():
            return "trouble", event.reason
        case FaultInjected():
            return "fault", " ".join(filter(None, [event.kind, event.tool, event.detail]))
        case PolicyDecided() if event.effect != "allow":
            return (
                "policy",
                f"{event.effect} {event.name or event.method} ({event.rule or event.ground}) {event.reason}",
            )
        case ApprovalChanged():
            return "approval", f"{event.approval} is {event.state}"
        case SafeModeEntered() | Withheld():
            return "policy", event.reason
    return None
