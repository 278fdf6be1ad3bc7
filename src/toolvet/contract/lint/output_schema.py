"""Check that each successful reply matches its tool's `outputSchema`."""

from collections.abc import Iterator

from msgspec import json

from toolvet.contract.lint.lint_input import MAX_EVIDENCE, LintInput
from toolvet.contract.lint.replies import is_final
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.schema import SchemaViolation, UnusableSchema, Validator
from toolvet.core.text import clip, count
from toolvet.core.wire import Json, Message, as_object

NAME = "protocol.output_schema"


def check(lint_input: LintInput) -> list[Result]:
    successes: dict[str, list[Json]] = {}
    for tool, result in _final_results(lint_input):
        if not result.get("isError"):
            successes.setdefault(tool, []).append(result)
    return [
        _validate_results(Check(NAME, lint_input.server, name), tool["outputSchema"], successes.get(name, []))
        for name, tool in dict(lint_input.tools).items()
        if isinstance(tool.get("outputSchema"), dict)
    ]


def _final_results(lint_input: LintInput) -> Iterator[tuple[str, Json]]:
    """Yield each call's tool and final result.

    For a task, the result comes in a later request with the same call id.
    """
    tools: dict[str | None, str] = {}
    for exchange in lint_input.exchanges:
        if exchange.tool is not None:
            tools[exchange.request_event.call] = exchange.tool
        if exchange.request_event.call in tools and (result := _extract_tool_result(exchange.request, exchange.reply)):
            yield tools[exchange.request_event.call], result


def _extract_tool_result(request: Message, reply: Message | None) -> Json:
    if reply is None or not is_final(reply.result):
        return {}
    if request.method == "tasks/get":
        return as_object(reply.result.get("result"))
    return reply.result if request.method in ("tools/call", "tasks/result") else {}


def _validate_results(check: Check, schema: Json, results: list[Json]) -> Result:
    if not results:
        return check.not_tested(Reason.EVIDENCE_MISSING, "No call succeeded, so the outputSchema was not checked.")
    if any("structuredContent" not in result for result in results):
        return check.finding(Severity.ERROR, "The tool declares an outputSchema, but a reply has no structuredContent.")
    try:
        validator = Validator(schema)
        problems = {
            str(problem): problem for result in results for problem in validator.problems(result["structuredContent"])
        }
    except UnusableSchema as cause:
        return check.not_tested(Reason.CAPABILITY_ABSENT, f"The outputSchema cannot be applied: {cause}.")
    if problems:
        evidence = map(_to_evidence, list(problems.values())[:MAX_EVIDENCE])
        return check.finding(Severity.ERROR, "A reply contradicts the tool's own outputSchema.", evidence)
    return check.no_finding(f"{count(len(results), 'reply', 'replies')} matched the outputSchema.")


def _to_evidence(problem: SchemaViolation) -> Evidence:
    expected, actual = (
        clip(json.encode(v).decode(), 2_000) for v in ({problem.keyword: problem.expected}, problem.actual)
    )
    detail = f"expected: {expected}\nactual:   {actual}"
    return Evidence("schema", problem.message, f"/structuredContent{problem.pointer}", detail=detail)
