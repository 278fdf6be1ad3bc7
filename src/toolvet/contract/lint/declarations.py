"""Check each tool, resource, template and prompt, separately, against the form that the specification gives."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from toolvet.contract.lint.lint_input import LintInput, LintIssue, declared_name
from toolvet.contract.lint.spec_schemas import find_violations
from toolvet.core.results import Result, Severity
from toolvet.core.wire import Json, as_object, headers

NAME = "protocol.declarations"

_VALID_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_VIOLATION_MESSAGE = "breaks the specification. A client that validates the list may then lose every {} of this server."


def check(lint_input: LintInput) -> list[Result]:
    issues = [*_check_tools(lint_input), *_check_other_lists(lint_input)]
    return lint_input.to_results(NAME, issues, "Every declaration has the form that the specification gives.")


def _check_tools(lint_input: LintInput) -> Iterator[LintIssue]:
    for tool in lint_input.inventory.tools:
        violations = list(find_violations("tool", tool))
        if not violations and not lint_input.is_modern:
            violations += find_violations("legacy tool", tool)
        for severity, evidence in violations:
            yield LintIssue(
                severity, f"The declaration {_VIOLATION_MESSAGE.format('tool')}", evidence, declared_name(tool)
            )
    name_counts = Counter(name for name, _ in lint_input.tools)
    for name, tool in lint_input.tools:
        yield from (
            LintIssue(severity, text, tool=name)
            for severity, text in _check_tool_conventions(name, tool, lint_input.is_modern)
        )
        if name_counts[name] > 1:
            yield LintIssue(
                Severity.WARNING, "Several tools have this name, so a call cannot say which it means.", tool=name
            )


def _check_tool_conventions(name: str, tool: Json, modern: bool) -> Iterator[tuple[Severity, str]]:
    if not _VALID_NAME.fullmatch(name):
        yield Severity.WARNING, 'A name should be 1 to 128 ASCII letters, digits, "_", "-" or ".". Hosts refuse others.'
    if modern and (misuse := headers.find_invalid_annotation(tool)):
        yield Severity.ERROR, f"A client on HTTP must drop this tool: {misuse}."
    if not str(tool.get("description") or "").strip():
        yield Severity.NOTE, "There is no description, so a model must guess when to call it."


def _check_other_lists(lint_input: LintInput) -> Iterator[LintIssue]:
    for kind, items in lint_input.other_lists.items():
        for item in items:
            label = declared_name(item) or as_object(item).get("uri") or "with no name"
            for severity, evidence in find_violations(kind, item):
                labelled_evidence = replace(evidence, summary=f"{kind} {label}: {evidence.summary}")
                yield LintIssue(severity, f"A {kind} {_VIOLATION_MESSAGE.format(kind)}", labelled_evidence)
