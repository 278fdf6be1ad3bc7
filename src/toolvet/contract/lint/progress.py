"""Check that progress values rise, and that each belongs to a request that asked for progress."""

import math
from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue, quote_message
from toolvet.core.results import Result, Severity
from toolvet.core.trace import MessageSent

NAME = "protocol.progress"

_METHOD = "notifications/progress"


def check(lint_input: LintInput) -> list[Result]:
    if not any(event.message.method == _METHOD for event in lint_input.received):
        return []
    return lint_input.to_results(
        NAME, _find_issues(lint_input), "Progress always rose, and was sent only when requested."
    )


def _find_issues(lint_input: LintInput) -> Iterator[LintIssue]:
    last_progress: dict[tuple[str | None, str], float] = {}
    for event in (event for event in lint_input.events if isinstance(event, MessageSent)):
        message = event.message
        if event.sender == "client" and "progressToken" in message.meta:
            last_progress[event.session, repr(message.meta["progressToken"])] = -math.inf
        elif event.sender == "server" and message.method == _METHOD:
            token, progress = (event.session, repr(message.params.get("progressToken"))), message.params.get("progress")
            if token not in last_progress:
                yield LintIssue(
                    Severity.WARNING, "Progress bears a token that no request gave.", quote_message(message)
                )
            elif not isinstance(progress, int | float) or progress <= last_progress[token]:
                yield LintIssue(
                    Severity.WARNING, "Progress must be a number that rises each time.", quote_message(message)
                )
            else:
                last_progress[token] = progress
