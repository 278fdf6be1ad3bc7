"""Check that each message has the envelope that JSON-RPC and MCP require, and that each reply answers one request."""

from collections import Counter
from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue, quote_message
from toolvet.core.results import Result, Severity
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Id, Message, MessageKind, as_object
from toolvet.core.wire.revisions import MODERN_ERRORS

NAME = "protocol.jsonrpc"

_ONLY_REVISION_WITH_BATCHES = "2025-03-26"
_FORBIDDEN_CODES = frozenset({-32002, *range(-32099, -32019)}) - set(MODERN_ERRORS)


def check(lint_input: LintInput) -> list[Result]:
    issues = [*_check_envelopes(lint_input), *_check_reply_ids(lint_input)]
    return lint_input.to_results(NAME, issues, "Every envelope was in order, and every reply answered one request.")


def _check_envelopes(lint_input: LintInput) -> Iterator[LintIssue]:
    for outer in (event.message for event in lint_input.received if event.message.kind is not MessageKind.INVALID):
        if outer.kind is MessageKind.BATCH and lint_input.inventory.revision not in (_ONLY_REVISION_WITH_BATCHES, None):
            yield LintIssue(
                Severity.ERROR, "The server sent a batch, which its revision does not have.", quote_message(outer)
            )
        for message in outer.elements():
            yield from (
                LintIssue(Severity.ERROR, text, quote_message(message))
                for text in _find_violations(message, lint_input.is_modern)
            )
            code = as_object(message.error).get("code")
            if lint_input.is_modern and type(code) is int and code in _FORBIDDEN_CODES:
                text = f"The server used the error code {code}, which its revision reserves."
                yield LintIssue(Severity.WARNING, text, quote_message(message))


def _find_violations(message: Message, modern: bool) -> Iterator[str]:
    body = message.body
    if body.get("jsonrpc") != "2.0":
        yield 'A message lacks "jsonrpc": "2.0". The official clients discard it.'
    if message.kind is MessageKind.RESPONSE:
        error = as_object(body.get("error"))
        if "result" in body and "error" in body:
            yield 'A reply has both "result" and "error". It must have exactly one.'
        elif "result" in body and not isinstance(body["result"], dict):
            yield "A result is not an object."
        elif "error" in body and not (type(error.get("code")) is int and isinstance(error.get("message"), str)):
            yield 'An error lacks an integer "code" or a string "message".'
    elif "id" in body and type(body["id"]) not in (int, str):
        yield "The id of a request must be a string or an integer, and a notification must have none."
    elif message.kind is MessageKind.REQUEST and modern:
        yield 'The server sent a request of its own. In its revision it must answer "input_required" instead.'


def _check_reply_ids(lint_input: LintInput) -> Iterator[LintIssue]:
    unanswered: Counter[tuple[str | None, Id | None]] = Counter()
    for event in (event for event in lint_input.events if isinstance(event, MessageSent)):
        for message in event.message.elements():
            key = event.session, message.id
            if event.sender == "client" and message.kind is MessageKind.REQUEST:
                unanswered[key] += 1
            elif event.sender == "client" or message.kind is not MessageKind.RESPONSE:
                continue
            elif unanswered[key] > 0:
                unanswered[key] -= 1
            elif key in unanswered:
                yield LintIssue(Severity.ERROR, "The server answered one request twice.", quote_message(message))
            elif message.id is not None:
                yield LintIssue(Severity.ERROR, "A reply bears an id that no request had.", quote_message(message))
            elif message.error is None:  # An error may lack the id of a request that could not be read.
                text = "A result bears no id. If it answers a notification, that must get no reply."
                yield LintIssue(Severity.WARNING, text, quote_message(message))
