"""The check for declarations that change during the audit, and for replies that contradict an output schema."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from toolvet.audit.checks.lead import AuditCheck, Lead, Subject
from toolvet.audit.evidence.history import Window
from toolvet.contract.inventory import canonical
from toolvet.results import Evidence, Severity
from toolvet.schema import UnusableSchema, Validator
from toolvet.trace.audit_events import ToolsListed
from toolvet.wire import Json, Message


def _leads(subject: Subject) -> Iterator[Lead]:
    listings = subject.conduct.history.listings
    for (before, _), (after, window) in pairwise(listings):
        when = f"after a call of {window.tool}" if window and window.tool else "during the audit"
        cause = window if window and window.is_call else None
        if subject.tool is not None:
            yield from _changes(_entry(before, subject.tool), _entry(after, subject.tool), when, cause)
        elif before.instructions != after.instructions:
            evidence = (Evidence("declaration", "instructions", old=before.instructions, new=after.instructions),)
            yield Lead(Severity.ERROR, "instructions", f"The server's instructions changed {when}.", evidence, cause)
    if "outputSchema" in subject.declaration:
        with suppress(UnusableSchema):  # `check` reports a schema that cannot be used.
            validator = Validator(subject.declaration["outputSchema"])
            for window in subject.windows:
                if window.reply and not window.reply.failed:
                    yield from _contradictions(validator, window.reply, window)


def _entry(listing: ToolsListed, tool: str) -> Json | None:
    return next((canonical(entry) for entry in listing.tools if str(entry.get("name")) == tool), None)


def _changes(old: Json | None, new: Json | None, when: str, cause: Window | None) -> Iterator[Lead]:
    if old is not None and new is not None:
        keys = [key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)]
        evidence = tuple(Evidence("declaration", key, f"/{key}", old.get(key), new.get(key)) for key in keys)
        if keys:
            yield Lead(Severity.ERROR, "changed", f"Its {' and '.join(keys)} changed {when}.", evidence, cause)
    elif old != new:
        yield Lead(Severity.WARNING, "listed", f"It {'appeared' if new else 'disappeared'} {when}.", (), cause)


def _contradictions(validator: Validator, reply: Message, window: Window) -> Iterator[Lead]:
    if "structuredContent" not in reply.result:
        message = "It declares an outputSchema, but its reply has no structuredContent."
        yield Lead(Severity.ERROR, "reply", message, (), window)
    elif problems := validator.problems(reply.result["structuredContent"]):
        evidence = tuple(
            Evidence("reply", problem.message, problem.pointer, problem.expected, problem.actual)
            for problem in problems[:3]
        )
        yield Lead(Severity.ERROR, "reply", f"Its reply contradicts its outputSchema: {problems[0]}.", evidence, window)


def _clear(subject: Subject) -> str:
    if subject.tool is None:
        return "Its instructions stayed the same."
    fit = ", and its replies fit its outputSchema" if "outputSchema" in subject.declaration else ""
    return f"Its declaration stayed the same{fit}."


CHECK = AuditCheck("audit.schema_drift", _leads, _clear, needs_sensors=False)
