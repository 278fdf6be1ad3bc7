"""Check that everything the server sent is a JSON message that all parsers read in the same way."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolvet.contract.lint.lint_input import LintInput, LintIssue, quote_message
from toolvet.core.results import Result, Severity
from toolvet.core.text import count
from toolvet.core.wire import Message, MessageKind

NAME = "protocol.framing"

_NOT_MCP_MESSAGE = (
    "The server sent something that is no MCP message, which the specification forbids. "
    "Most clients skip it. A server on stdio should log to stderr."
)
_MALFORMED_MESSAGE = (
    "The server sent a message that is not well-formed JSON-RPC. A strict client loses it and waits for ever."
)
_REPEATED_KEY_MESSAGE = "A message repeats a key in one object, so two parsers can read it differently."


def check(lint_input: LintInput) -> list[Result]:
    issues = (issue for event in lint_input.received for issue in _find_issues(event.message))
    return lint_input.to_results(NAME, issues, f"{count(len(lint_input.received), 'message')}, all well formed.")


def _find_issues(message: Message) -> Iterator[LintIssue]:
    if message.flaw is None:
        if repeated := _find_repeated_keys(message.raw):
            yield LintIssue(
                Severity.WARNING, _REPEATED_KEY_MESSAGE, quote_message(message, f'"{repeated[0]}" appears twice')
            )
    elif message.kind is MessageKind.INVALID and b'"jsonrpc"' not in message.raw:
        yield LintIssue(Severity.WARNING, _NOT_MCP_MESSAGE, quote_message(message))
    else:
        yield LintIssue(Severity.ERROR, _MALFORMED_MESSAGE, quote_message(message, message.flaw))


def _find_repeated_keys(raw: bytes) -> list[str]:
    repeated: list[str] = []

    def record_repeated_key(members: list[tuple[str, Any]]) -> None:
        if len(dict(members)) < len(members):
            repeated.append(Counter(key for key, _ in members).most_common(1)[0][0])

    json.loads(raw, object_pairs_hook=record_repeated_key, parse_int=str)
    return repeated
