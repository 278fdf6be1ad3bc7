"""Show a trace as one line per event. Lines are produced while the trace is read, so memory use stays constant."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, json, to_builtins

from toolvet.text import one_line
from toolvet.trace import Header, Seal, Sent, Unanswered
from toolvet.wire import Event, Id, Kind, Message

_ENVELOPE = ("type", "seq", "time", "server", "session", "call")
_REMEMBERED_CALLS = 10_000


class Row(NamedTuple):
    """One event of a trace, with its description and the facts that a filter tests."""

    event: Event
    kind: str
    tool: str | None
    text: str
    is_problem: bool


class Filter(Struct, frozen=True, kw_only=True):
    """Selects the rows that match every field that is set. `server` and `tool` are glob patterns."""

    kinds: tuple[str, ...] = ()
    server: str | None = None
    tool: str | None = None
    session: str | None = None
    call: str | None = None
    text: str | None = None
    problems: bool = False

    def passes(self, row: Row) -> bool:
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


class _Asked(NamedTuple):
    time: float
    name: str


def rows(events: Iterable[Event], *, every_hop: bool = False) -> Iterator[Row]:
    """Yield a row for each event.

    A proxy records a message on both of its sides. Unless `every_hop` is set, a message that it forwarded unchanged
    gets only one row.
    """
    tools: dict[tuple[str | None, str | None], str] = {}
    asked: dict[tuple[str | None, bool, Id | None], _Asked] = {}
    previous: Sent | None = None
    for event in events:
        call = event.session, event.call
        if isinstance(event, Sent):
            passed_on = previous and previous.at != event.at and previous.message == event.message
            previous = None if passed_on else event
            if passed_on and not every_hop:
                continue
            if event.message.tool and event.call:
                tools[call] = event.message.tool
            text = _message(event, asked) + (f"  (at the {event.at})" if every_hop else "")
            yield Row(event, "message", tools.get(call), text, event.message.failed or bool(event.message.flaw))
        else:
            yield _other(event, getattr(event, "tool", None) or tools.get(call))
        for remembered in (tools, asked):
            if len(remembered) > _REMEMBERED_CALLS:
                remembered.clear()


def line(row: Row, width: int) -> str:
    clock = datetime.fromtimestamp(row.event.time, UTC).strftime("%H:%M:%S.%f")[:-3]
    return one_line(f"{row.event.seq or '':>5} {clock} {row.event.server or '-'}  {row.text}", width)


def as_json(event: Event) -> object:
    return to_builtins(event, enc_hook=lambda message: _readable(message) if message.flaw else message.body)


def _message(event: Sent, asked: dict[tuple[str | None, bool, Id | None], _Asked]) -> str:
    message, outgoing = event.message, event.sender == "client"
    arrow = "→" if outgoing else "←"
    if message.kind is Kind.RESPONSE:
        request = asked.get((event.session, not outgoing, message.id))
        about = f"{request.name} after {(event.time - request.time) * 1000:,.1f} ms" if request else "a reply"
        said = message.text or _compact(message.error or message.result)
        return f"{arrow} {about}{' FAILED' if message.failed else ''}: {said}"
    if message.method is None:
        return f"{arrow} {message.flaw or 'a batch'}: {_readable(message)}"
    if message.kind is Kind.REQUEST:
        asked[event.session, outgoing, message.id] = _Asked(event.time, message.tool or message.method)
    if message.tool:
        return f"{arrow} call {message.tool} {_compact(message.arguments)}"
    return f"{arrow} {message.method} {_compact(message.params)}"


def _other(event: Event, tool: str | None) -> Row:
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
    else:
        facts = (f"{key}={_compact(value)}" for key, value in members.items() if key not in _ENVELOPE)
        text = f"• {kind} {' '.join(facts)}"
    is_problem = kind in ("unanswered", "fault", "withheld", "safe_mode", "sensor_failed", "limit_reached")
    return Row(event, kind, tool, text, is_problem or members.get("effect") in ("deny", "ask"))


def _compact(value: object) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != "_meta"}
    return "" if value == {} else json.encode(value).decode()


def _readable(message: Message) -> str:
    return message.raw.decode(errors="replace")
