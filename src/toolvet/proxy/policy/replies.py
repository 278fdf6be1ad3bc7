"""Check a server's replies. The call has already run, and a refusal says so, so that the caller does not repeat it."""

from toolvet.config.policy import ReplySettings
from toolvet.contract.drift import reply_changes
from toolvet.core.results import Severity
from toolvet.core.schema import UnusableSchema
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Message
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.servers.replies import to_locked_reply


def check(reply: Message, tool: PinnedTool | None, settings: ReplySettings) -> PolicyDecision | None:
    """Return a denial if a reply is too large or has the wrong shape."""
    if settings.max_bytes is not None and len(reply.raw) > settings.max_bytes:
        return _withholding_denial(
            f"it has {len(reply.raw):,} bytes, over the limit of {settings.max_bytes:,}", "max_bytes"
        )
    if settings.check_shape and tool and (problem := _find_shape_problem(reply, tool)):
        return _withholding_denial(problem, "check_shape")
    return None


def _withholding_denial(reason: str, setting: str | None = None) -> PolicyDecision:
    return deny(
        DecisionGround.REPLY, f"the call ran, but its reply was withheld: {reason}", setting and f"replies.{setting}"
    )


def without_secrets(message: Message, masker: Masker) -> Message:
    """Mask the secrets in a message, except in its id.

    The message is always encoded afresh, since a repeated key could hide a value from the masker.
    """
    body = message.body
    return Message.of({key: value if key == "id" else masker.without_secrets(value) for key, value in body.items()})


def _find_shape_problem(reply: Message, tool: PinnedTool) -> str | None:
    """Say how a reply breaks the output schema or all of the locked shapes, or return None.

    Error replies pass, because the model should read them.
    """
    actual = to_locked_reply(reply, tool.declaration.get("name"))
    if actual.ending != "success":
        return None
    try:
        if tool.output_validator and (
            problems := tool.output_validator.problems(reply.result.get("structuredContent"))
        ):
            return f"it breaks the tool's outputSchema at {one_line(problems[0].pointer or '/', 60)}"
    except UnusableSchema as error:
        return f"the tool's outputSchema cannot be used: {one_line(str(error))}"
    breaking_changes = [
        next((change.summary for change in reply_changes(locked, actual) if change.severity is Severity.ERROR), None)
        for locked in tool.locked_replies
        if locked.ending == "success"
    ]
    return (
        f"its shape differs from the lock: {one_line(str(breaking_changes[0]))}"
        if breaking_changes and all(breaking_changes)
        else None
    )
