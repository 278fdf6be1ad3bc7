"""Check that the server uses only the capabilities that it and the client declared."""

from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue, quote_message
from toolvet.core.results import Result, Severity
from toolvet.core.wire import Json, as_object

NAME = "protocol.capabilities"

_SERVER_CAPABILITY_BY_METHOD = {
    "notifications/message": "logging",
    "notifications/tools/list_changed": "tools",
    "notifications/prompts/list_changed": "prompts",
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
}
_CLIENT_CAPABILITY_BY_METHOD = {
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
    "roots/list": "roots",
}


def check(lint_input: LintInput) -> list[Result]:
    return lint_input.to_results(NAME, _find_issues(lint_input), "The server used no capability that was not declared.")


def _find_issues(lint_input: LintInput) -> Iterator[LintIssue]:
    for exchange in lint_input.exchanges:
        if exchange.request.method == "initialize" and exchange.reply and not exchange.reply.failed:
            client_declared = as_object(exchange.request.params.get("capabilities"))
            yield from _find_undeclared(
                lint_input, exchange.request_event.session, _CLIENT_CAPABILITY_BY_METHOD, client_declared, "the client"
            )
            server_declared = as_object(exchange.reply.result.get("capabilities"))
            yield from _find_undeclared(
                lint_input, exchange.request_event.session, _SERVER_CAPABILITY_BY_METHOD, server_declared, "it"
            )
    if lint_input.is_modern:
        for session in {event.session for event in lint_input.received}:
            yield from _find_undeclared(
                lint_input, session, _SERVER_CAPABILITY_BY_METHOD, lint_input.inventory.capabilities, "it"
            )


def _find_undeclared(
    lint_input: LintInput, session: str | None, capability_by_method: dict[str, str], declared: Json, party: str
) -> Iterator[LintIssue]:
    for event in lint_input.received:
        needed = capability_by_method.get(event.message.method or "")
        if needed and needed not in declared and event.session == session:
            text = f'The server sent {event.message.method}, but {party} did not declare the "{needed}" capability.'
            yield LintIssue(Severity.WARNING, text, quote_message(event.message))
