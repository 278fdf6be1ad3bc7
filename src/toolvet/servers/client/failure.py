"""The error for a server that could not be used. Its message says which step failed, why, and what to do."""

from typing import Literal

from toolvet.config import Target
from toolvet.core.errors import ToolvetError
from toolvet.core.text import one_line
from toolvet.core.wire import Cause, NotSent, Outcome, Replied, Unknown

SessionStage = Literal["start", "handshake", "list", "call"]

_STAGE_FAILURES = {
    "start": "did not start",
    "handshake": "failed its handshake",
    "list": "could not be listed",
    "call": "gave no reply",
}
_ADVICE = {
    Cause.CREDENTIALS: 'The server itself may be healthy. Check "headers" or "auth", or run `toolvet login`.',
    Cause.TIMEOUT: 'If it is only slow, raise "timeout_s" or "start_timeout_s" for this server.',
}
_EXITED_ADVICE = 'Run the command alone to see the full error; if it needs a variable, add it under "env".'


class ServerError(ToolvetError):
    """A server did not start, failed its handshake, could not be listed, or did not reply to a call."""

    def __init__(self, target: Target, stage: SessionStage, cause: Cause, detail: str) -> None:
        self.stage = stage
        self.cause = cause
        self.detail = detail
        self.exit_code = 3 if cause is Cause.CREDENTIALS else 1
        exited = target.command is not None and cause is Cause.CLOSED
        self.advice = _EXITED_ADVICE if exited else _ADVICE.get(cause, "")
        summary = "refused the credentials" if cause is Cause.CREDENTIALS else _STAGE_FAILURES[stage]
        location = f"  {'url' if target.url else 'command'}: {target.description}" if target.description else ""
        self._facts = (f'server "{target.name}" {summary}: {detail}', location)
        super().__init__()
        self.set_advice(self.advice)

    def set_advice(self, advice: str) -> None:
        """Say what to do about the error. A caller that knows more of the cause can replace the general advice."""
        self.advice = advice
        self.args = ("\n".join(filter(None, [*self._facts, advice])),)


def explain_failure(outcome: Outcome) -> tuple[Cause, str]:
    """Return the cause and a description of why an outcome holds no result."""
    if isinstance(outcome, NotSent | Unknown):
        return outcome.cause, outcome.detail
    if isinstance(outcome, Replied) and (error := outcome.message.error) is not None:
        return Cause.PROTOCOL, f"error {one_line(str(error.get('code')))}: {one_line(outcome.message.text, 500)}"
    return Cause.PROTOCOL, "the reply holds no result object"
