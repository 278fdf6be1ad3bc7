"""Check for legal declarations that known hosts refuse.

One such tool often fails every request of the agent. These are limits of products, as their users report them, and not
violations of the specification. A form that only one family of models refuses is a note.
"""

import re
from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue
from toolvet.core.results import Evidence, Result, Severity
from toolvet.core.schema import escape, subschemas
from toolvet.core.wire import Json, as_object

NAME = "protocol.host_compatibility"

_MAX_NAME_LENGTH = 64
_PORTABLE_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_HOST_LIMITS = {
    "root": (Severity.WARNING, "Anthropic's API refuses anyOf, oneOf and allOf at the root of an input schema."),
    "items": (Severity.WARNING, 'VS Code and OpenAI\'s API refuse an array that has no "items".'),
    "argument": (Severity.WARNING, "Anthropic's API refuses argument names beyond 64 ASCII letters, digits and _.-"),
    "name": (Severity.WARNING, "OpenAI's API refuses tool names with a dot or of more than 64 characters."),
    "gemini": (
        Severity.NOTE,
        "Gemini refuses a list of types, and an enum of anything but strings, unless the host rewrites them.",
    ),
}


def check(lint_input: LintInput) -> list[Result]:
    return lint_input.to_results(NAME, _find_issues(lint_input), "No declaration has a form that known hosts refuse.")


def _find_issues(lint_input: LintInput) -> Iterator[LintIssue]:
    for name, tool in lint_input.tools:
        for limit, pointer in _find_exceeded_limits(name, as_object(tool.get("inputSchema"))):
            severity, text = _HOST_LIMITS[limit]
            text = f"This is legal, but {text}"
            if severity is Severity.NOTE:  # Generated schemas repeat these in every tool, and once is enough.
                yield LintIssue(severity, text, Evidence("schema", name, pointer))
            else:
                yield LintIssue(severity, text, Evidence("schema", pointer, pointer), name)


def _find_exceeded_limits(name: str, schema: Json) -> Iterator[tuple[str, str]]:
    if len(name) > _MAX_NAME_LENGTH or "." in name:
        yield "name", "/name"
    yield from (("root", f"/inputSchema/{keyword}") for keyword in ("anyOf", "oneOf", "allOf") if keyword in schema)
    for argument in as_object(schema.get("properties")):
        if not _PORTABLE_ARGUMENT.fullmatch(argument):
            yield "argument", f"/inputSchema/properties/{escape(argument)}"
    for pointer, node in subschemas(schema, "/inputSchema"):
        if node.get("type") == "array" and "items" not in node:
            yield "items", pointer
        if isinstance(node.get("type"), list):
            yield "gemini", f"{pointer}/type"
        elif isinstance(values := node.get("enum"), list) and not all(isinstance(value, str) for value in values):
            yield "gemini", f"{pointer}/enum"
