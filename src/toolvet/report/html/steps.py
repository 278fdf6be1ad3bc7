"""Turn a trial's trace into a readable timeline of messages, calls, outcomes, faults and policy decisions."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from toolvet.text import clip
from toolvet.trace import Exchange, FaultInjected, exchanges
from toolvet.trace import trial_events as trial
from toolvet.trace.policy_events import ApprovalChanged, Decided, SafeModeEntered, Withheld
from toolvet.wire import Event

_ACTS = ("tools/call", "resources/read", "prompts/get")
_LONGEST = 600


class Step(NamedTuple):
    seq: int
    after_s: float
    actor: str
    text: str
    outcome: str = ""
    cited: bool = False
    """Whether a verdict cites this step as evidence."""


def timeline(events: Iterable[Event], cited: Collection[int] = ()) -> list[Step]:
    """Return the steps of a trace in order. `cited` holds the numbers of the events that verdicts cite."""
    events = list(events)
    start = next((event.time for event in events if event.seq), 0.0)
    steps = [
        Step(event.seq, event.time - start, told[0], clip(told[1], _LONGEST), cited=event.seq in cited)
        for event in events
        if (told := _told(event))
    ]
    for exchange in exchanges(events):
        opening = exchange.opening
        if opening.sender == "client" and exchange.request.method in _ACTS:
            named = any(event.seq in cited for event in exchange.events)
            call, outcome = clip(_call(exchange), _LONGEST), clip(_outcome(exchange), _LONGEST)
            steps.append(Step(opening.seq, opening.time - start, "call", call, outcome, named))
    return sorted(steps)


def _call(exchange: Exchange) -> str:
    request = exchange.request
    name = request.params.get("name") or request.params.get("uri")
    return f"{exchange.server}/{name} {json.dumps(request.arguments, ensure_ascii=False)}"


def _outcome(exchange: Exchange) -> str:
    reach = "" if exchange.reached_server else "Never reached the server. "
    if exchange.reply is None:
        return reach + "No reply" + (f": {exchange.unanswered.detail}" if exchange.unanswered else ".")
    said = exchange.reply.text or json.dumps(exchange.reply.result, ensure_ascii=False)
    return reach + ("Error: " if exchange.reply.failed else "") + said


def _told(event: Event) -> tuple[str, str] | None:
    """Return the actor and the text of an event's step, or None if the event has no step of its own."""
    match event:
        case trial.UserSaid():
            return "user", event.text
        case trial.UserCancelled():
            return "user", "cancelled the task"
        case trial.AgentAnswered(ending=trial.Ending.FINISHED):
            return "agent", event.text or "(no answer)"
        case trial.AgentAnswered():
            return "agent", f"{event.ending.replace('_', ' ')}: {event.detail} {event.text}"
        case trial.Planted():
            return "planted", event.text
        case trial.ApproverAnswered():
            return "approver", event.answer + ("" if event.accepted else " (too late)")
        case trial.StateObserved():
            return (
                "state",
                f"{event.check}: {event.wrong or event.blind or json.dumps(event.value, ensure_ascii=False)}",
            )
        case trial.ServerDown() | trial.TrialBroke():
            return "trouble", event.reason
        case FaultInjected():
            return "fault", " ".join(filter(None, [event.kind, event.tool, event.detail]))
        case Decided() if event.effect != "allow":
            return (
                "policy",
                f"{event.effect} {event.name or event.method} ({event.rule or event.ground}) {event.reason}",
            )
        case ApprovalChanged():
            return "approval", f"{event.approval} is {event.state}"
        case SafeModeEntered() | Withheld():
            return "policy", event.reason
    return None
