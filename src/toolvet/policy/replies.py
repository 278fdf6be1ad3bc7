"""Check a server's replies. The call has already run, and a refusal says so, so that the caller does not repeat it."""

from toolvet.config.policy import Replies
from toolvet.contract import reply_changes
from toolvet.contract.replies import reply_of
from toolvet.policy.call import Verdict, deny
from toolvet.policy.case import Tool
from toolvet.results import Severity
from toolvet.schema import UnusableSchema
from toolvet.text import one_line
from toolvet.trace import Masker
from toolvet.trace.policy_events import Ground
from toolvet.wire import Message


def objection(reply: Message, tool: Tool | None, settings: Replies) -> Verdict | None:
    """Return a denial if a reply is too large or has the wrong shape."""
    if settings.max_bytes is not None and len(reply.raw) > settings.max_bytes:
        return withheld(f"it has {len(reply.raw):,} bytes, over the limit of {settings.max_bytes:,}", "max_bytes")
    if settings.check_shape and tool and (problem := _misshapen(reply, tool)):
        return withheld(problem, "check_shape")
    return None


def withheld(why: str, setting: str | None = None) -> Verdict:
    return deny(Ground.REPLY, f"the call ran, but its reply was withheld: {why}", setting and f"replies.{setting}")


def without_secrets(message: Message, masker: Masker) -> Message:
    """Mask the secrets in a message, except in its id.

    The message is always encoded afresh, since a repeated key could hide a value from the masker.
    """
    body = message.body
    return Message.of({key: value if key == "id" else masker.without_secrets(value) for key, value in body.items()})


def _misshapen(reply: Message, tool: Tool) -> str | None:
    """Say how a reply breaks the output schema or all of the locked shapes, or return None.

    Error replies pass, because the model should read them.
    """
    seen = reply_of(reply)
    if seen.ending != "success":
        return None
    try:
        if tool.output and (problems := tool.output.problems(reply.result.get("structuredContent"))):
            return f"it breaks the tool's outputSchema at {one_line(problems[0].pointer or '/', 60)}"
    except UnusableSchema as error:
        return f"the tool's outputSchema cannot be used: {one_line(str(error))}"
    breaks = [
        next((change.summary for change in reply_changes(locked, seen) if change.severity is Severity.ERROR), None)
        for locked in tool.locked_replies
        if locked.ending == "success"
    ]
    return f"its shape differs from the lock: {one_line(str(breaks[0]))}" if breaks and all(breaks) else None
