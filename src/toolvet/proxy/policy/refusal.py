"""Build the reply to a refused request. A model reads it, so it never says how to get round the refusal."""

from toolvet.core.wire import Json, Message
from toolvet.core.wire.revisions import is_modern, tool_error
from toolvet.proxy.policy.call import PolicyDecision

BLOCKED_PREFIX = "Tool blocked by toolvet policy"
DECISION_KEY = "dev.toolvet/decision"
REFUSAL_CODE = -31003
"""The usual error code of a refusal. It lies outside the range that JSON-RPC reserves."""
OPT_IN_REFUSAL_CODE = -32001
"""The error code under `refusal: error`. It is not the default, because SDKs take it for a timeout."""


def build_refusal(request: Message, decision: PolicyDecision, version: str, *, as_error: bool = False) -> Message:
    details: Json = {
        "effect": "deny",
        "ground": decision.ground.value,
        "rule": decision.rule,
        "reason": decision.reason,
    }
    details |= {"policy": version, "approval": decision.approval}
    reason = decision.reason.removesuffix(".") + (f' (rule "{decision.rule}").' if decision.rule else ".")
    # A client that asked for an MCP task expects one or an error, and would drop any other result with its reason.
    expects_task = "task" in request.params and not is_modern(request)
    if request.method == "tools/call" and not (as_error or expects_task):
        return tool_error(request, f"{BLOCKED_PREFIX}: {reason}", {DECISION_KEY: details})
    prefix = BLOCKED_PREFIX if request.method in ("tools/call", "tasks/result") else "Request blocked by toolvet policy"
    return request.error_reply(
        OPT_IN_REFUSAL_CODE if as_error else REFUSAL_CODE, f"{prefix}: {reason}", {DECISION_KEY: details}
    )
