"""Turn a trial's trace into a readable timeline of messages, calls, the model's side, faults and policy decisions."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from toolvet.core.call_evidence import format_arguments
from toolvet.core.text import clip
from toolvet.core.trace import Exchange, FaultInjected, join_exchanges
from toolvet.core.trace import model_events as model
from toolvet.core.trace import trial_events as trial
from toolvet.core.trace.policy_events import ApprovalChanged, PolicyDecided, SafeModeEntered, Withheld
from toolvet.core.wire import Event, Json
from toolvet.report.outline import join_names
from toolvet.report.timeline import describe_model_reply, event_rows
from toolvet.scenario.effects import describe_effect, find_effects

_CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
_MAX_TOOL_NAMES = 12
MAX_TEXT_CHARS = 400


class TimelineStep(NamedTuple):
    """One row of a timeline. Its texts are whole, and the template cuts them."""

    seq: int
    time: float
    actor: str
    text: str
    """What was said or happened. For a call, it is the name of what was called."""
    arguments: Json | None = None
    outcome: str = ""
    note: str = ""
    events: frozenset[int] = frozenset()
    """The `seq` of each further event that the step stands for."""

    def covers(self, cited: Collection[int]) -> bool:
        return self.seq in cited or not self.events.isdisjoint(cited)

    @property
    def headline(self) -> str:
        text = clip(self.text, MAX_TEXT_CHARS)
        return text if self.arguments is None else f"{text} {format_arguments(self.arguments, MAX_TEXT_CHARS)}"

    @property
    def whole_text(self) -> str | None:
        """All of the step, if its row shows only a part."""
        arguments = "" if self.arguments is None else json.dumps(self.arguments, ensure_ascii=False)
        if max(map(len, (self.text, arguments, self.outcome))) <= MAX_TEXT_CHARS:
            return None
        return "\n".join(filter(None, [self.text, arguments, self.outcome and f"→ {self.outcome}"]))


def build_timeline(events: Iterable[Event], cited: Collection[int] = ()) -> list[TimelineStep]:
    """Return the steps of a trial in order. Each of the `cited` events is in some step, whatever its kind."""
    events = list(events)
    steps = [TimelineStep(event.seq, event.time, *parts) for event in events if (parts := _describe_event(event))]
    calls = [_call_step(exchange) for exchange in join_exchanges(events) if _is_call(exchange)]
    steps += [*calls, *_model_steps(events, calls), *_effect_steps(events, cited)]
    missing = set(cited).difference(*({step.seq, *step.events} for step in steps))
    rows = event_rows((event for event in events if event.seq in missing), both_sides=True)
    steps += [TimelineStep(row.event.seq, row.event.time, "seen", row.text.removeprefix("• ")) for row in rows]
    return sorted(steps, key=lambda step: step.seq)


def _is_call(exchange: Exchange) -> bool:
    return exchange.request_event.sender == "client" and exchange.request.method in _CALL_METHODS


def _call_step(exchange: Exchange) -> TimelineStep:
    request, first = exchange.request, exchange.request_event
    name = f"{exchange.server}/{request.params.get('name') or request.params.get('uri')}"
    events = frozenset(event.seq for event in exchange.events)
    note = "" if exchange.reached_server else "It never reached the server."
    return TimelineStep(first.seq, first.time, "call", name, request.arguments, _describe_reply(exchange), note, events)


def _describe_reply(exchange: Exchange) -> str:
    if exchange.reply is None:
        return "No reply" + (f": {exchange.unanswered.detail}" if exchange.unanswered else ".")
    text = exchange.reply.text or json.dumps(exchange.reply.error or exchange.reply.result, ensure_ascii=False)
    return ("Error: " if exchange.reply.failed else "") + text


def _effect_steps(events: list[Event], cited: Collection[int]) -> Iterator[TimelineStep]:
    """Yield what a sandboxed agent did outside MCP. It reads very many files, so a read is shown only as evidence."""
    texts: dict[tuple[int, float], list[str]] = {}
    for effect in find_effects(events):
        if effect.writes or effect.began in cited:
            read = f"{'read' if effect.executed else 'tried to read'} {effect.uri}"
            texts.setdefault((effect.began, effect.began_at), []).append(
                describe_effect(effect) if effect.writes else read
            )
    return (TimelineStep(seq, time, "outside MCP", ", and ".join(parts)) for (seq, time), parts in texts.items())


def _model_steps(events: list[Event], calls: list[TimelineStep]) -> Iterator[TimelineStep]:
    """Yield what the model was given, said and asked for. A result that only repeats a server's reply is not quoted."""
    asked = {event.id: event for event in events if isinstance(event, model.ModelCalledTool)}
    replies = {call.outcome for call in calls}
    for event in events:
        step = TimelineStep(event.seq, event.time, "model", "")
        match event:
            case model.ModelAsked() if event.messages or event.tools:
                text = "\n".join(f"{message.role}: {message.text}" for message in event.messages)
                tools = f"Tools offered: {join_names(list(event.tools), _MAX_TOOL_NAMES)}" if event.tools else ""
                yield step._replace(actor="to model", text=text, note=tools)
            case model.ModelAnswered(error=str(error)):
                yield step._replace(actor="trouble", text=f"Request {event.request} to the model failed: {error}")
            case model.ModelAnswered():
                yield step._replace(text=event.text, note=describe_model_reply(event))
            case model.ModelCalledTool():
                note = "" if event.offered else "No such tool was offered to it."
                yield step._replace(actor="model asks", text=event.tool, arguments=event.arguments, note=note)
            case model.ToolResultSent():
                of_tool = f" of {asked[event.id].tool}" if event.id in asked else ""
                result = f"The {'error' if event.failed else 'result'}{of_tool}"
                if event.content in replies:
                    yield step._replace(actor="to model", note=f"{result}, as the server gave it.")
                else:
                    yield step._replace(actor="to model", text=f"{result}:", outcome=event.content or "(empty)")
            case model.ModelUnavailable():
                yield step._replace(actor="trouble", text=event.reason, outcome=event.difference)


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
