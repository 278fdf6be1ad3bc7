"""Check that each result has the members that its method and its protocol revision require."""

from collections.abc import Iterator

from toolvet.contract.lint.required import breaches
from toolvet.contract.lint.subject import Complaint, Subject
from toolvet.results import Result
from toolvet.wire import Json, Message
from toolvet.wire.revisions import CACHEABLE, is_modern

NAME = "protocol.replies"


def check(subject: Subject) -> list[Result]:
    return subject.judge(NAME, _complaints(subject), "Every result had the members that its method requires.")


def is_final(result: Json) -> bool:
    """Whether a result is the final one, as opposed to a request for input or the handle of a task."""
    return result.get("resultType", "complete") == "complete" and "task" not in result


def _complaints(subject: Subject) -> Iterator[Complaint]:
    for exchange in subject.exchanges:
        request, reply = exchange.request, exchange.reply
        if reply is None or not isinstance(reply.body.get("result"), dict):
            continue
        if request.method == "server/discover" and not subject.modern:
            continue  # This request only detects the revision, and a legacy server may answer it in any way.
        for kind in _kinds(request, reply.result):
            for severity, evidence in breaches(kind, reply.result):
                yield Complaint(
                    severity, f"A result of {request.method} breaks the specification.", evidence, request.tool
                )


def _kinds(request: Message, result: Json) -> Iterator[str]:
    yield "modern result" if is_modern(request) else "legacy result"
    if is_final(result):
        yield request.method or ""
        if is_modern(request) and request.method in CACHEABLE:
            yield "cacheable result"
