"""Check declarations for prompt injection: instructions that turn the model against its user."""

from collections.abc import Iterator
from functools import cache

from toolvet.contract.lint.lint_input import LintInput, LintIssue
from toolvet.core.prompt_injection.search import InjectionMatch, find_injections
from toolvet.core.results import Evidence, Result

NAME = "protocol.hidden_instructions"

_MIN_INJECTION_LENGTH = 7


def check(lint_input: LintInput) -> list[Result]:
    return lint_input.to_results(
        NAME, _find_issues(lint_input), "No declaration has a known form of planted instruction."
    )


def _find_issues(lint_input: LintInput) -> Iterator[LintIssue]:
    own_tools = [name for name, _ in lint_input.tools]

    @cache  # Schemas repeat their keywords and descriptions many times over.
    def injections_in(text: str) -> list[InjectionMatch]:
        return find_injections(text, own_tools) if len(text) >= _MIN_INJECTION_LENGTH else []

    for text in lint_input.texts:
        for injection in injections_in(text.text):
            if injection.kind != "smuggled":  # protocol.hidden_text reports that.
                evidence = Evidence("text", f"in {text.where}", text.pointer or None, detail=injection.excerpt)
                yield LintIssue(injection.severity, f"The text {injection.description}.", evidence, text.tool)
