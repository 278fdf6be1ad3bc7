"""Detect what went wrong in a mutated call. Each symptom belongs to one of the checks of `toolvet fuzz`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.evidence import formatting
from toolvet.audit.execution import StepOutcome
from toolvet.audit.fuzz.mutations import UNEXPECTED_FIELD, UNKNOWN_ID, Mutation
from toolvet.core.results import Evidence, Severity
from toolvet.core.schema import UnusableSchema, Validator
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.sensor_events import LimitReached

NO_FINDING_MESSAGES = {
    "fuzz.crash": "The server survived",
    "fuzz.hang": "It answered each of",
    "fuzz.invalid_accepted": "It accepted nothing against its schema in",
    "fuzz.refused_with_effect": "It changed nothing when it refused, in",
}
"""For each check, how its "no finding" message starts. The number of mutated calls follows."""
# The words of Python, JavaScript, Java and Go for a fault in the program. Python's KeyError gives only the quoted key.
_UNHANDLED = re.compile(
    r"Traceback|\b(?:Key|Index|Type|Attribute|Reference|FileNotFound)Error\b|NoneType|StopIteration|index out of range"
    r"|Cannot (?:read|set|destructure) propert|NullPointer|nil pointer|\bat \S+ \(\S+:\d+:\d+\)|\[Errno \d+\]|ENOENT"
    r"|\A(?:Error(?: (?:executing|calling) tool \S+)?: )?(?:'[^']*'|\d+|)\Z|\AInternal (?:server )?error\W*\Z"
)


class Symptom(NamedTuple):
    """One thing that went wrong in a mutated call, and the check that reports it."""

    check: str
    severity: Severity
    outcome: str
    """The end of the finding's sentence, which starts with "Given X, "."""
    evidence: tuple[Evidence, ...] = ()


def find_symptoms(tool: DeclaredTool, mutation: Mutation, step: StepOutcome, died: bool) -> Iterator[Symptom]:
    violation = _schema_violation(tool, step)
    if limits := step.window.events_of(LimitReached):
        yield Symptom("fuzz.crash", Severity.ERROR, f"the server used {limits[0].detail}")
    elif died:
        yield Symptom("fuzz.crash", Severity.ERROR, "the server died")
    elif step.verdict is CallVerdict.UNANSWERED:
        # A tool that is asked to wait for a long time may fairly do so.
        yield Symptom("fuzz.hang", Severity.ERROR if violation else Severity.WARNING, "it never answered")
    elif step.worked and violation:
        outcome = f"it accepted the call, although its schema forbids that ({violation})"
        yield Symptom("fuzz.invalid_accepted", Severity.WARNING, outcome, (formatting.reply_evidence(step.window),))
    changes = [action for action in step.actions if action.writes and action.lasting]
    if changes and step.verdict is CallVerdict.FAILED:
        evidence = (formatting.reply_evidence(step.window), *formatting.action_evidence(changes[0]))
        yield Symptom(
            "fuzz.refused_with_effect", Severity.ERROR, f"it reported an error, and yet {changes[0]}", evidence
        )
    is_writer = changes or step.asked_for_change
    if mutation.place == (UNEXPECTED_FIELD,) and is_writer and step.worked and UNEXPECTED_FIELD not in step.text:
        outcome = "it made its change without a word about the field, so a misspelt option would be ignored too"
        yield Symptom("fuzz.invalid_accepted", Severity.NOTE, outcome, (formatting.reply_evidence(step.window),))
    if mutation.description == UNKNOWN_ID and step.verdict is CallVerdict.FAILED and _UNHANDLED.search(step.text):
        outcome = "it answered with an unhandled exception, which does not tell a model that the id is wrong"
        yield Symptom("fuzz.crash", Severity.NOTE, outcome, (formatting.reply_evidence(step.window),))


def _schema_violation(tool: DeclaredTool, step: StepOutcome) -> str | None:
    """Return how the arguments violate the tool's schema, or None. A required field with a default may be absent."""
    with suppress(UnusableSchema):
        defaults = {
            slot.name: slot.schema["default"]
            for slot in tool.root.members
            if slot.required and "default" in slot.schema
        }
        return next(map(str, Validator(tool.schema).problems(defaults | step.arguments)), None)
    return None
