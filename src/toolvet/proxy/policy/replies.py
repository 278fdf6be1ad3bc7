"""Check a server's replies. The call has already run, and a refusal says so, so that the caller does not repeat it."""

from toolvet.config.policy import ReplySettings
from toolvet.contract.drift import reply_changes
from toolvet.core.results import Severity
from toolvet.core.schema import UnusableSchema
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Json, Message
from toolvet.core.wire.revisions import META_SUBSCRIPTION
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.servers.replies import to_locked_reply

_TASK_ID = {"taskId": True}
_ECHOED_IN_BOTH = _TASK_ID | {"_meta": {META_SUBSCRIPTION: True, "io.modelcontextprotocol/related-task": _TASK_ID}}
_ECHOED: Json = {
    "id": True,
    "result": _ECHOED_IN_BOTH | {"requestState": True, "nextCursor": True, "task": _TASK_ID, "tasks": _TASK_ID},
    "params": _ECHOED_IN_BOTH | {"progressToken": True, "requestId": True, "elicitationId": True},
}
"""The places of a message that hold opaque protocol values, which may be signed tokens. No model is shown them."""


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
    """Mask the secrets in a message, except in the values that the client must send back exactly.

    The message is always encoded afresh, since a repeated key could hide a value from the masker.
    """
    return Message.of(_mask_except(message.body, _ECHOED, masker))


def with_private_cache_scope(reply: Message) -> Message:
    """Keep shared caches from storing a result, since the policy may refuse it to the next caller."""
    if reply.result["cacheScope"] == "private":
        return reply
    return Message.of(reply.body | {"result": reply.result | {"cacheScope": "private"}})


def _mask_except(value: object, exempt: Json, masker: Masker) -> object:
    if isinstance(value, list):
        return [_mask_except(item, exempt, masker) for item in value]
    if not isinstance(value, dict):
        return masker.without_secrets(value)
    return {masker.text(key): _mask_member(member, exempt.get(key), masker) for key, member in value.items()}


def _mask_member(value: object, exempt: Json | bool | None, masker: Masker) -> object:
    if isinstance(exempt, dict):
        return _mask_except(value, exempt, masker)
    return value if exempt and isinstance(value, str) else masker.without_secrets(value)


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
