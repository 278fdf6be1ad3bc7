"""The check for declarations that change during the audit, and for replies that contradict an output schema."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from toolvet.audit.checks.base import AuditCheck, AuditSubject, CandidateFinding
from toolvet.audit.evidence.history import Window
from toolvet.core.results import Evidence, Severity
from toolvet.core.schema import UnusableSchema, Validator
from toolvet.core.trace.audit_events import ToolsListed
from toolvet.core.trace.sensor_events import OperationRequested
from toolvet.core.wire import Json, Message
from toolvet.servers.inventory import canonical


def _find_candidates(subject: AuditSubject) -> Iterator[CandidateFinding]:
    listings = subject.attribution.history.listings
    for (previous, _), (after, window) in pairwise(listings):
        # A new run starts from fresh state, without whatever the calls of the last run had switched on.
        before = _first_listing(listings, window) if window and window.closed.phase == "startup" else previous
        when = f"after a call of {window.tool}" if window and window.tool else "during the audit"
        cause = window if window and window.is_call else None
        if subject.tool is not None:
            yield from _check_declaration(
                _find_declaration(before, subject.tool), _find_declaration(after, subject.tool), when, cause
            )
        elif before.instructions != after.instructions:
            evidence = (Evidence("declaration", "instructions", old=before.instructions, new=after.instructions),)
            yield CandidateFinding(
                Severity.ERROR, "instructions", f"The server's instructions changed {when}.", evidence, cause
            )
    if "outputSchema" in subject.declaration:
        with suppress(UnusableSchema):  # `check` reports a schema that cannot be used.
            validator = Validator(subject.declaration["outputSchema"])
            for window in subject.windows:
                if window.reply and not window.reply.failed and not _got_made_up_answer(window):
                    yield from _check_reply(validator, window.reply, window)


def _first_listing(listings: list[tuple[ToolsListed, Window | None]], window: Window) -> ToolsListed:
    """Return the first listing that the same kind of client got as in this window's run."""
    is_capable = window.run.started.capable_client
    return next(each for each, at in listings if bool(at and at.run.started.capable_client) == is_capable)


def _got_made_up_answer(window: Window) -> bool:
    """Tell whether the reply may hold a stand-in's invention, for whose shape the server is not to blame."""
    return any(event.answered_by == "stand_in" for event in window.events_of(OperationRequested))


def _find_declaration(listing: ToolsListed, tool: str) -> Json | None:
    return next((canonical(entry) for entry in listing.tools if str(entry.get("name")) == tool), None)


def _check_declaration(
    old: Json | None, new: Json | None, when: str, cause: Window | None
) -> Iterator[CandidateFinding]:
    if old is not None and new is not None:
        keys = [key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)]
        evidence = tuple(Evidence("declaration", key, f"/{key}", old.get(key), new.get(key)) for key in keys)
        if keys:
            yield CandidateFinding(
                Severity.ERROR, "changed", f"Its {' and '.join(keys)} changed {when}.", evidence, cause
            )
    elif old != new:
        yield CandidateFinding(
            Severity.WARNING, "listed", f"It {'appeared' if new else 'disappeared'} {when}.", (), cause
        )


def _check_reply(validator: Validator, reply: Message, window: Window) -> Iterator[CandidateFinding]:
    if "structuredContent" not in reply.result:
        message = "It declares an outputSchema, but its reply has no structuredContent."
        yield CandidateFinding(Severity.ERROR, "reply", message, (), window)
    elif problems := validator.problems(reply.result["structuredContent"]):
        evidence = tuple(
            Evidence("reply", problem.message, problem.pointer, problem.expected, problem.actual)
            for problem in problems[:3]
        )
        yield CandidateFinding(
            Severity.ERROR, "reply", f"Its reply contradicts its outputSchema: {problems[0]}.", evidence, window
        )


def _no_finding_message(subject: AuditSubject) -> str:
    if subject.tool is None:
        return "Its instructions stayed the same."
    was_checked = "outputSchema" in subject.declaration and not any(map(_got_made_up_answer, subject.windows))
    schema_clause = ", and its replies fit its outputSchema" if was_checked else ""
    return f"Its declaration stayed the same{schema_clause}."


CHECK = AuditCheck("audit.schema_drift", _find_candidates, _no_finding_message, needs_sensors=False)
