"""Build the reply to a refused request. A model reads it, so it never says how to get round the refusal."""

from toolvet.policy.call import Verdict
from toolvet.wire import Json, Message
from toolvet.wire.revisions import tool_error

BLOCKED = "Tool blocked by toolvet policy"
DECISION = "dev.toolvet/decision"
REFUSED = -31003
"""The usual error code of a refusal. It lies outside the range that JSON-RPC reserves."""
REFUSED_BY_CHOICE = -32001
"""The error code under `refusal: error`. It is not the default, because SDKs take it for a timeout."""


def refusal(request: Message, verdict: Verdict, version: str, *, as_error: bool = False) -> Message:
    details: Json = {"effect": "deny", "ground": verdict.ground.value, "rule": verdict.rule, "reason": verdict.reason}
    details |= {"policy": version, "approval": verdict.approval}
    why = verdict.reason.removesuffix(".") + (f' (rule "{verdict.rule}").' if verdict.rule else ".")
    if request.method == "tools/call" and not as_error:
        return tool_error(request, f"{BLOCKED}: {why}", {DECISION: details})
    opening = BLOCKED if request.method in ("tools/call", "tasks/result") else "Request blocked by toolvet policy"
    return request.error_reply(REFUSED_BY_CHOICE if as_error else REFUSED, f"{opening}: {why}", {DECISION: details})
