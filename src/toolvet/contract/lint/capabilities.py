"""Check that the server uses only the capabilities that it and the client declared."""

from collections.abc import Iterator

from toolvet.contract.lint.subject import Complaint, Subject, quote
from toolvet.results import Result, Severity
from toolvet.wire import Json, as_object

NAME = "protocol.capabilities"

_OF_THE_SERVER = {
    "notifications/message": "logging",
    "notifications/tools/list_changed": "tools",
    "notifications/prompts/list_changed": "prompts",
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
}
_OF_THE_CLIENT = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


def check(subject: Subject) -> list[Result]:
    return subject.judge(NAME, _complaints(subject), "The server used no capability that was not declared.")


def _complaints(subject: Subject) -> Iterator[Complaint]:
    for exchange in subject.exchanges:
        if exchange.request.method == "initialize" and exchange.reply and not exchange.reply.failed:
            ours = as_object(exchange.request.params.get("capabilities"))
            yield from _undeclared(subject, exchange.opening.session, _OF_THE_CLIENT, ours, "the client")
            theirs = as_object(exchange.reply.result.get("capabilities"))
            yield from _undeclared(subject, exchange.opening.session, _OF_THE_SERVER, theirs, "it")
    if subject.modern:
        for session in {event.session for event in subject.received}:
            yield from _undeclared(subject, session, _OF_THE_SERVER, subject.inventory.capabilities, "it")


def _undeclared(
    subject: Subject, session: str | None, needs: dict[str, str], declared: Json, party: str
) -> Iterator[Complaint]:
    for event in subject.received:
        needed = needs.get(event.message.method or "")
        if needed and needed not in declared and event.session == session:
            text = f'The server sent {event.message.method}, but {party} did not declare the "{needed}" capability.'
            yield Complaint(Severity.WARNING, text, quote(event.message))
