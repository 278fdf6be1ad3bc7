"""Check that each result has the members that its method and its protocol revision require."""

from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue
from toolvet.contract.lint.spec_schemas import find_violations
from toolvet.core.results import Result
from toolvet.core.wire import Json, Message
from toolvet.core.wire.revisions import CACHEABLE, is_modern

NAME = "protocol.replies"


def check(lint_input: LintInput) -> list[Result]:
    return lint_input.to_results(
        NAME, _find_issues(lint_input), "Every result had the members that its method requires."
    )


def is_final(result: Json) -> bool:
    """Whether a result is the final one, as opposed to a request for input or the handle of a task."""
    return result.get("resultType", "complete") == "complete" and "task" not in result


def _find_issues(lint_input: LintInput) -> Iterator[LintIssue]:
    for exchange in lint_input.exchanges:
        request, reply = exchange.request, exchange.reply
        if reply is None or not isinstance(reply.body.get("result"), dict):
            continue
        if request.method == "server/discover" and not lint_input.is_modern:
            continue  # This request only detects the revision, and a legacy server may answer it in any way.
        for kind in _applicable_schemas(request, reply.result):
            for severity, evidence in find_violations(kind, reply.result):
                yield LintIssue(
                    severity, f"A result of {request.method} breaks the specification.", evidence, request.tool
                )


def _applicable_schemas(request: Message, result: Json) -> Iterator[str]:
    yield "modern result" if is_modern(request) else "legacy result"
    if is_final(result):
        yield request.method or ""
        if is_modern(request) and request.method in CACHEABLE:
            yield "cacheable result"
