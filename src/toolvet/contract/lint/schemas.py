"""Check that each tool schema is valid in its own dialect. A schema that toolvet cannot read is `not_tested`."""

from contextlib import suppress

from toolvet.contract.lint.lint_input import LintInput
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.schema import UnusableSchema, Validator
from toolvet.core.text import count
from toolvet.core.wire import Json

NAME = "protocol.schemas"

_FIRST_WITH_A_DEFAULT_DIALECT = "2025-11-25"
_OLD_DIALECTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")


def check(lint_input: LintInput) -> list[Result]:
    results, valid = [], 0
    for name, tool in lint_input.tools:
        for member in ("inputSchema", "outputSchema"):
            if isinstance(schema := tool.get(member), dict):
                try:
                    Validator(schema)
                    valid += 1
                except UnusableSchema as problem:
                    results.append(
                        _report_unusable_schema(
                            Check(NAME, lint_input.server, name), member, schema, problem, lint_input
                        )
                    )
    passed = Check(NAME, lint_input.server).no_finding(f"{count(valid, 'valid schema')}.")
    return results or ([passed] if valid else [])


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
