"""Check that each tool schema is valid in its own dialect. A schema that toolvet cannot read is `not_tested`."""

from contextlib import suppress

from toolvet.contract.lint.lint_input import LintInput
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.schema import UnusableSchema, Validator
from toolvet.core.text import count, one_line
from toolvet.core.wire import Json

NAME = "protocol.schemas"

_DEFAULT_DIALECT = "2020-12"
_FIRST_WITH_A_DEFAULT_DIALECT = "2025-11-25"
_OLD_DIALECTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")


def check(lint_input: LintInput) -> list[Result]:
    results, valid, other_dialects = [], 0, {}
    for name, tool in lint_input.tools:
        for member in ("inputSchema", "outputSchema"):
            if isinstance(schema := tool.get(member), dict):
                try:
                    Validator(schema)
                    valid += 1
                    if member == "outputSchema" and _DEFAULT_DIALECT not in str(
                        schema.get("$schema", _DEFAULT_DIALECT)
                    ):
                        other_dialects[name] = str(schema["$schema"])
                except UnusableSchema as problem:
                    results.append(
                        _report_unusable_schema(
                            Check(NAME, lint_input.server, name), member, schema, problem, lint_input
                        )
                    )
    if other_dialects:
        results.append(_report_other_dialects(Check(NAME, lint_input.server), other_dialects))
    passed = Check(NAME, lint_input.server).no_finding(f"{count(valid, 'valid schema')}.")
    return results or ([passed] if valid else [])


def _report_other_dialects(check: Check, dialects: dict[str, str]) -> Result:
    """Write one note for all tools, because a server's SDK gives every schema the same dialect."""
    text = (
        f"The outputSchema of {count(len(dialects), 'tool')} names the dialect {one_line(min(dialects.values()))}. "
        f"That is valid, but hosts must support only {_DEFAULT_DIALECT}, and some refuse to call such a tool."
    )
    return check.finding(Severity.NOTE, text, [Evidence("tools", one_line(", ".join(dialects), 500))])


def _report_unusable_schema(
    check: Check, member: str, schema: Json, problem: UnusableSchema, lint_input: LintInput
) -> Result:
    evidence = [Evidence("schema", str(problem), f"/{member}{problem.pointer}")]
    if problem.cause != "invalid":
        return check.not_tested(Reason.CAPABILITY_ABSENT, f"The {member} was not validated: {problem}.")
    if "regex" in str(problem):  # JSON Schema only recommends one syntax for these.
        return check.finding(
            Severity.WARNING, f"The {member} has a pattern that not every validator can read.", evidence
        )
    if (
        "$schema" not in schema
        and not lint_input.has_revision_at_least(_FIRST_WITH_A_DEFAULT_DIALECT)
        and _is_valid_in_old_dialect(schema)
    ):
        text = f'The {member} is written in an old dialect and has no "$schema". Hosts that assume 2020-12 refuse it.'
        return check.finding(Severity.WARNING, text, evidence)
    return check.finding(Severity.ERROR, f"The {member} is not valid JSON Schema.", evidence)


def _is_valid_in_old_dialect(schema: Json) -> bool:
    for dialect in _OLD_DIALECTS:
        with suppress(UnusableSchema):
            Validator(schema | {"$schema": dialect})
            return True
    return False
