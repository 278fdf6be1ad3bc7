"""Show a trace as one line per event. Lines are produced while the trace is read, so memory use stays constant."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, json, to_builtins

from toolvet.core.text import count, one_line
from toolvet.core.trace import Header, MessageSent, Seal, Unanswered
from toolvet.core.trace import model_events as model
from toolvet.core.trace.request_events import OperationDecided
from toolvet.core.wire import Event, Id, Message, MessageKind

_COMMON_KEYS = ("type", "seq", "time", "server", "session", "call")
_MAX_TRACKED_CALLS = 10_000


class EventRow(NamedTuple):
    """One event of a trace, with its description and the facts that a filter tests."""

    event: Event
    kind: str
    tool: str | None
    text: str
    is_problem: bool


class EventFilter(Struct, frozen=True, kw_only=True):
    """Selects the rows that match every field that is set. `server` and `tool` are glob patterns."""

    kinds: tuple[str, ...] = ()
    server: str | None = None
    tool: str | None = None
    session: str | None = None
    call: str | None = None
    text: str | None = None
    problems: bool = False

    def matches(self, row: EventRow) -> bool:
        event = row.event
        return (
            (not self.kinds or row.kind in self.kinds)
            and (self.server is None or fnmatchcase(event.server or "", self.server))
            and (self.tool is None or (row.tool is not None and fnmatchcase(row.tool, self.tool)))
            and self.session in (None, event.session)
            and self.call in (None, event.call)
            and (self.text is None or self.text.lower() in row.text.lower())
            and (row.is_problem or not self.problems)
        )


class _SeenRequest(NamedTuple):
    """A request that was shown, remembered so that its reply's row can give its name and the time taken."""

    time: float
    name: str


def event_rows(events: Iterable[Event], *, both_sides: bool = False) -> Iterator[EventRow]:
    """Yield a row for each event.

    A proxy records a message on both of its sides. Unless `both_sides` is set, a message that it forwarded unchanged
    gets only one row.
    """
    tools: dict[tuple[str | None, str | None], str] = {}
    requests: dict[tuple[str | None, bool, Id | None], _SeenRequest] = {}
    previous: MessageSent | None = None
    for event in events:
        call = event.session, event.call
        if isinstance(event, MessageSent):
            is_forwarded = previous and previous.at != event.at and previous.message == event.message
            previous = None if is_forwarded else event
            if is_forwarded and not both_sides:
                continue
            if event.message.tool and event.call:
                tools[call] = event.message.tool
            text = _describe_message(event, requests) + (f"  (at the {event.at})" if both_sides else "")
            yield EventRow(event, "message", tools.get(call), text, event.message.failed or bool(event.message.flaw))
        else:
            yield _non_message_row(event, getattr(event, "tool", None) or tools.get(call))
        for cache in (tools, requests):
            if len(cache) > _MAX_TRACKED_CALLS:
                cache.clear()


def format_row(row: EventRow, width: int) -> str:
    clock = datetime.fromtimestamp(row.event.time, UTC).strftime("%H:%M:%S.%f")[:-3]
    return one_line(f"{row.event.seq or '':>5} {clock} {row.event.server or '-'}  {row.text}", width)


def as_json(event: Event) -> object:
    return to_builtins(event, enc_hook=lambda message: _raw_text(message) if message.flaw else message.body)


def _describe_message(event: MessageSent, requests: dict[tuple[str | None, bool, Id | None], _SeenRequest]) -> str:
    message, outgoing = event.message, event.sender == "client"
    arrow = "→" if outgoing else "←"
    if message.kind is MessageKind.RESPONSE:
        request = requests.get((event.session, not outgoing, message.id))
        label = f"{request.name} after {(event.time - request.time) * 1000:,.1f} ms" if request else "a reply"
        text = message.text or _compact_json(message.error or message.result)
        return f"{arrow} {label}{' FAILED' if message.failed else ''}: {text}"
    if message.method is None:
        return f"{arrow} {message.flaw or 'a batch'}: {_raw_text(message)}"
    if message.kind is MessageKind.REQUEST:
        requests[event.session, outgoing, message.id] = _SeenRequest(event.time, message.tool or message.method)
    if message.tool:
        return f"{arrow} call {message.tool} {_compact_json(message.arguments)}"
    return f"{arrow} {message.method} {_compact_json(message.params)}"


def _non_message_row(event: Event, tool: str | None) -> EventRow:
    members = to_builtins(event)
    kind = members["type"]
    if isinstance(event, Header):
        day = datetime.fromtimestamp(event.time, UTC).date()
        seed = "" if event.seed is None else f", seed {event.seed}"
        text = f"`{event.command}` of toolvet {event.toolvet} on {day} (times are UTC){seed}"
    elif isinstance(event, Seal):
        text = "sealed; the trace continues in the next file" if event.continued else "sealed"
    elif isinstance(event, Unanswered):
        text = f"✖ {'not sent' if event.outcome == 'not_sent' else 'outcome unknown'} at the {event.at}: {event.detail}"
    elif isinstance(event, OperationDecided):
        is_problem = event.outcome != "sent" or event.dry_run
        outcome = "sent, but only in a dry run" if event.dry_run else event.outcome
        mark = "✖" if is_problem else "•"
        text = f"{mark} {event.operation} at {event.host} ({event.effect}): {outcome}. {event.reason}"
        return EventRow(event, kind, tool, text.removesuffix(". "), is_problem)
    elif described := _describe_model_event(event):
        text, is_problem = described
        return EventRow(event, kind, tool, text, is_problem)
    else:
        fields = (f"{key}={_compact_json(value)}" for key, value in members.items() if key not in _COMMON_KEYS)
        text = f"• {kind} {' '.join(fields)}"
    is_problem = kind in ("unanswered", "fault", "withheld", "safe_mode", "sensor_failed", "limit_reached")
    return EventRow(event, kind, tool, text, is_problem or members.get("effect") in ("deny", "ask"))


def _describe_model_event(event: Event) -> tuple[str, bool] | None:
    """Return the text of an event of the model's side, and whether it is a problem."""
    match event:
        case model.ModelAsked():
            parts = [f"{message.role}: {message.text}" for message in event.messages]
            parts += [f"tools: {', '.join(event.tools)}"] * bool(event.tools)
            return f"→ model, request {event.request}  {' | '.join(parts)}".rstrip(), False
        case model.ModelAnswered(error=str(error)):
            return f"← model, request {event.request} FAILED: {error}", True
        case model.ModelAnswered():
            return f"← model, {describe_model_reply(event)}  {event.text}".rstrip(), False
        case model.ModelCalledTool():
            unknown = "" if event.offered else " (not offered to it)"
            return f"← model asks for {event.tool}{unknown} {_compact_json(event.arguments)}", not event.offered
        case model.ToolResultSent():
            return f"→ model, {'error' if event.failed else 'result'} of {event.id}: {event.content}", event.failed
        case model.ModelUnavailable():
            return f"✖ no reply to request {event.request}: {event.reason} {event.difference}".rstrip(), True
    return None


def describe_model_reply(answer: model.ModelAnswered) -> str:
    """Say which reply this is, what it cost, and whether it came from a recording."""
    facts = [
        f"reply {answer.request}" + f" of {answer.model}" * bool(answer.model),
        answer.input_tokens is not None and f"{count(answer.input_tokens, 'token')} in",
        answer.output_tokens is not None and f"{answer.output_tokens:,} out",
        answer.cost is not None and f"cost {answer.cost:.4g}",
        answer.replayed and "from the recording",
    ]
    return ", ".join(fact for fact in facts if fact)


def _compact_json(value: object) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != "_meta"}
    return "" if value == {} else json.encode(value).decode()


def _raw_text(message: Message) -> str:
    return message.raw.decode(errors="replace")
