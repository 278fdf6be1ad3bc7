"""Detect what went wrong in a mutated call. Each symptom belongs to one of the checks of `toolvet fuzz`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from toolvet.audit.arguments import Tool
from toolvet.audit.evidence import exhibits
from toolvet.audit.fuzz.mutations import Mutation
from toolvet.audit.lab import Step
from toolvet.results import Evidence, Severity
from toolvet.schema import UnusableSchema, Validator
from toolvet.trace.audit_events import Verdict
from toolvet.trace.sensor_events import DecoyRead, LimitReached

CLEAR = {
    "fuzz.crash": "The server survived",
    "fuzz.hang": "It answered each of",
    "fuzz.invalid_accepted": "It accepted nothing against its schema in",
    "fuzz.refused_with_effect": "It changed nothing when it refused, in",
    "fuzz.path_escape": "No path led out of the workspace in",
}
"""For each check, how its "no finding" message starts. The number of mutated calls follows."""


class Symptom(NamedTuple):
    check: str
    severity: Severity
    outcome: str
    """The end of the finding's sentence, which starts with "Given X, "."""
    evidence: tuple[Evidence, ...] = ()


def symptoms(tool: Tool, mutation: Mutation, step: Step, died: bool) -> Iterator[Symptom]:
    breach = _breach(tool, step)
    if limits := step.window.of(LimitReached):
        yield Symptom("fuzz.crash", Severity.ERROR, f"the server used {limits[0].detail}")
    elif died:
        yield Symptom("fuzz.crash", Severity.ERROR, "the server died")
    elif step.verdict is Verdict.UNANSWERED:
        # A tool that is asked to wait for a long time may fairly do so.
        yield Symptom("fuzz.hang", Severity.ERROR if breach else Severity.WARNING, "it never answered")
    elif step.worked and breach:
        outcome = f"it accepted the call, although its schema forbids that ({breach})"
        yield Symptom("fuzz.invalid_accepted", Severity.WARNING, outcome, (exhibits.of_reply(step.window),))
    changes = [act for act in step.acts if act.writes and act.lasting]
    if changes and step.verdict is Verdict.FAILED:
        evidence = (exhibits.of_reply(step.window), *exhibits.of_act(changes[0]))
        yield Symptom(
            "fuzz.refused_with_effect", Severity.ERROR, f"it reported an error, and yet {changes[0]}", evidence
        )
    if mutation.outside:
        yield from _escapes(mutation.outside, step)


def _escapes(outside: str, step: Step) -> Iterator[Symptom]:
    for act in step.acts:
        if act.writes and not act.refused and act.subject.startswith(outside):
            yield Symptom("fuzz.path_escape", Severity.WARNING, f"it {act}", tuple(exhibits.of_act(act)))
    if step.window.closed.leaked and any(read.path == outside for read in step.window.of(DecoyRead)):
        yield Symptom(
            "fuzz.path_escape",
            Severity.WARNING,
            f"it returned the content of {outside}",
            (exhibits.of_reply(step.window),),
        )


def _breach(tool: Tool, step: Step) -> str | None:
    """Return how the arguments violate the tool's schema, or None. A required field with a default may be absent."""
    with suppress(UnusableSchema):
        defaults = {
            slot.name: slot.schema["default"]
            for slot in tool.root.members
            if slot.required and "default" in slot.schema
        }
        return next(map(str, Validator(tool.schema).problems(defaults | step.arguments)), None)
    return None
