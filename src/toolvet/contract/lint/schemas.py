"""Check that each tool schema is valid in its own dialect. A schema that toolvet cannot read is `not_tested`."""

from contextlib import suppress

from toolvet.contract.lint.subject import Subject
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.schema import UnusableSchema, Validator
from toolvet.text import count
from toolvet.wire import Json

NAME = "protocol.schemas"

_FIRST_WITH_A_DEFAULT_DIALECT = "2025-11-25"
_OLD_DIALECTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")


def check(subject: Subject) -> list[Result]:
    results, valid = [], 0
    for name, tool in subject.tools:
        for member in ("inputSchema", "outputSchema"):
            if isinstance(schema := tool.get(member), dict):
                try:
                    Validator(schema)
                    valid += 1
                except UnusableSchema as problem:
                    results.append(_verdict(Check(NAME, subject.server, name), member, schema, problem, subject))
    passed = Check(NAME, subject.server).no_finding(f"{count(valid, 'valid schema')}.")
    return results or ([passed] if valid else [])


def _verdict(check: Check, member: str, schema: Json, problem: UnusableSchema, subject: Subject) -> Result:
    evidence = [Evidence("schema", str(problem), f"/{member}{problem.pointer}")]
    if problem.cause != "invalid":
        return check.not_tested(Reason.CAPABILITY_ABSENT, f"The {member} was not validated: {problem}.")
    if "regex" in str(problem):  # JSON Schema only recommends one syntax for these.
        return check.finding(
            Severity.WARNING, f"The {member} has a pattern that not every validator can read.", evidence
        )
    if "$schema" not in schema and not subject.since(_FIRST_WITH_A_DEFAULT_DIALECT) and _suits_an_old_dialect(schema):
        text = f'The {member} is written in an old dialect and has no "$schema". Hosts that assume 2020-12 refuse it.'
        return check.finding(Severity.WARNING, text, evidence)
    return check.finding(Severity.ERROR, f"The {member} is not valid JSON Schema.", evidence)


def _suits_an_old_dialect(schema: Json) -> bool:
    for dialect in _OLD_DIALECTS:
        with suppress(UnusableSchema):
            Validator(schema | {"$schema": dialect})
            return True
    return False
