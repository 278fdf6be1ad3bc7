"""Check that progress values rise, and that each belongs to a request that asked for progress."""

import math
from collections.abc import Iterator

from toolvet.contract.lint.subject import Complaint, Subject, quote
from toolvet.results import Result, Severity
from toolvet.trace import Sent

NAME = "protocol.progress"

_METHOD = "notifications/progress"


def check(subject: Subject) -> list[Result]:
    if not any(event.message.method == _METHOD for event in subject.received):
        return []
    return subject.judge(NAME, _complaints(subject), "Progress always rose, and was sent only when requested.")


def _complaints(subject: Subject) -> Iterator[Complaint]:
    reached: dict[tuple[str | None, str], float] = {}
    for event in (event for event in subject.events if isinstance(event, Sent)):
        message = event.message
        if event.sender == "client" and "progressToken" in message.meta:
            reached[event.session, repr(message.meta["progressToken"])] = -math.inf
        elif event.sender == "server" and message.method == _METHOD:
            token, progress = (event.session, repr(message.params.get("progressToken"))), message.params.get("progress")
            if token not in reached:
                yield Complaint(Severity.WARNING, "Progress bears a token that no request gave.", quote(message))
            elif not isinstance(progress, int | float) or progress <= reached[token]:
                yield Complaint(Severity.WARNING, "Progress must be a number that rises each time.", quote(message))
            else:
                reached[token] = progress
