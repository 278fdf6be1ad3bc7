"""What a caller is told when its request is refused. The words reach a model, so they never say how to get round it."""

from toolvet.policy.call import Verdict
from toolvet.wire import Json, Message
from toolvet.wire.revisions import tool_error

BLOCKED = "Tool blocked by toolvet policy"
DECISION = "dev.toolvet/decision"
REFUSED = -31003
"""Outside the reserved range. SDKs take the code below for a timeout, so it is sent only where the user asks."""
REFUSED_BY_CHOICE = -32001


def refusal(request: Message, verdict: Verdict, version: str, *, as_error: bool = False) -> Message:
    decision: Json = {"effect": "deny", "ground": verdict.ground.value, "rule": verdict.rule, "reason": verdict.reason}
    decision |= {"policy": version, "approval": verdict.approval}
    why = verdict.reason.removesuffix(".") + (f' (rule "{verdict.rule}").' if verdict.rule else ".")
    if request.method == "tools/call" and not as_error:
        return tool_error(request, f"{BLOCKED}: {why}", {DECISION: decision})
    opening = BLOCKED if request.method in ("tools/call", "tasks/result") else "Request blocked by toolvet policy"
    return request.error_reply(REFUSED_BY_CHOICE if as_error else REFUSED, f"{opening}: {why}", {DECISION: decision})
