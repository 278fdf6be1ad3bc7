"""Check that everything the server sent is a JSON message that all parsers read in the same way."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolvet.contract.lint.subject import Complaint, Subject, quote
from toolvet.results import Result, Severity
from toolvet.text import count
from toolvet.wire import Kind, Message

NAME = "protocol.framing"

_STRAY = (
    "The server sent something that is no MCP message, which the specification forbids. "
    "Most clients skip it. A server on stdio should log to stderr."
)
_BROKEN = "The server sent a message that is not well-formed JSON-RPC. A strict client loses it and waits for ever."
_REPEATED = "A message repeats a key in one object, so two parsers can read it differently."


def check(subject: Subject) -> list[Result]:
    complaints = (complaint for event in subject.received for complaint in _complaints(event.message))
    return subject.judge(NAME, complaints, f"{count(len(subject.received), 'message')}, all well formed.")


def _complaints(message: Message) -> Iterator[Complaint]:
    if message.flaw is None:
        if repeated := _repeated_keys(message.raw):
            yield Complaint(Severity.WARNING, _REPEATED, quote(message, f'"{repeated[0]}" appears twice'))
    elif message.kind is Kind.INVALID and b'"jsonrpc"' not in message.raw:
        yield Complaint(Severity.WARNING, _STRAY, quote(message))
    else:
        yield Complaint(Severity.ERROR, _BROKEN, quote(message, message.flaw))


def _repeated_keys(raw: bytes) -> list[str]:
    repeated: list[str] = []

    def note(members: list[tuple[str, Any]]) -> None:
        if len(dict(members)) < len(members):
            repeated.append(Counter(key for key, _ in members).most_common(1)[0][0])

    json.loads(raw, object_pairs_hook=note, parse_int=str)
    return repeated
