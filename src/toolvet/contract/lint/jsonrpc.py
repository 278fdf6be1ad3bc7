"""Check that each message has the envelope that JSON-RPC and MCP require, and that each reply answers one request."""

from collections import Counter
from collections.abc import Iterator

from toolvet.contract.lint.subject import Complaint, Subject, quote
from toolvet.results import Result, Severity
from toolvet.trace import Sent
from toolvet.wire import Id, Kind, Message, as_object
from toolvet.wire.revisions import MODERN_ERRORS

NAME = "protocol.jsonrpc"

_ONLY_REVISION_WITH_BATCHES = "2025-03-26"
_FORBIDDEN_CODES = frozenset({-32002, *range(-32099, -32019)}) - set(MODERN_ERRORS)


def check(subject: Subject) -> list[Result]:
    complaints = [*_envelopes(subject), *_pairing(subject)]
    return subject.judge(NAME, complaints, "Every envelope was in order, and every reply answered one request.")


def _envelopes(subject: Subject) -> Iterator[Complaint]:
    for whole in (event.message for event in subject.received if event.message.kind is not Kind.INVALID):
        if whole.kind is Kind.BATCH and subject.inventory.revision not in (_ONLY_REVISION_WITH_BATCHES, None):
            yield Complaint(Severity.ERROR, "The server sent a batch, which its revision does not have.", quote(whole))
        for message in whole.elements():
            yield from (Complaint(Severity.ERROR, text, quote(message)) for text in _breaches(message, subject.modern))
            code = as_object(message.error).get("code")
            if subject.modern and type(code) is int and code in _FORBIDDEN_CODES:
                text = f"The server used the error code {code}, which its revision reserves."
                yield Complaint(Severity.WARNING, text, quote(message))


def _breaches(message: Message, modern: bool) -> Iterator[str]:
    body = message.body
    if body.get("jsonrpc") != "2.0":
        yield 'A message lacks "jsonrpc": "2.0". The official clients discard it.'
    if message.kind is Kind.RESPONSE:
        error = as_object(body.get("error"))
        if "result" in body and "error" in body:
            yield 'A reply has both "result" and "error". It must have exactly one.'
        elif "result" in body and not isinstance(body["result"], dict):
            yield "A result is not an object."
        elif "error" in body and not (type(error.get("code")) is int and isinstance(error.get("message"), str)):
            yield 'An error lacks an integer "code" or a string "message".'
    elif "id" in body and type(body["id"]) not in (int, str):
        yield "The id of a request must be a string or an integer, and a notification must have none."
    elif message.kind is Kind.REQUEST and modern:
        yield 'The server sent a request of its own. In its revision it must answer "input_required" instead.'


def _pairing(subject: Subject) -> Iterator[Complaint]:
    unanswered: Counter[tuple[str | None, Id | None]] = Counter()
    for event in (event for event in subject.events if isinstance(event, Sent)):
        for message in event.message.elements():
            key = event.session, message.id
            if event.sender == "client" and message.kind is Kind.REQUEST:
                unanswered[key] += 1
            elif event.sender == "client" or message.kind is not Kind.RESPONSE:
                continue
            elif unanswered[key] > 0:
                unanswered[key] -= 1
            elif key in unanswered:
                yield Complaint(Severity.ERROR, "The server answered one request twice.", quote(message))
            elif message.id is not None:
                yield Complaint(Severity.ERROR, "A reply bears an id that no request had.", quote(message))
            elif message.error is None:  # An error may lack the id of a request that could not be read.
                text = "A result bears no id. If it answers a notification, that must get no reply."
                yield Complaint(Severity.WARNING, text, quote(message))
