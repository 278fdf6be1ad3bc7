"""Apply the policy to `subscriptions/listen`.

Denied resources and other callers' MCP tasks are left out of the request. The server's acknowledgement then tells the
client which part it got, as the specification intends, and the rest of the subscription works.
"""

from typing import Any

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Context, Forward, Message, Outcome, as_object
from toolvet.proxy.enforcement.list_changes import ListChangeAnnouncer
from toolvet.proxy.enforcement.mcp_tasks import McpTaskHandler
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.policy.call import deny
from toolvet.proxy.policy.messages import find_look_alike

_URIS, _TASK_IDS = "resourceSubscriptions", "taskIds"


class SubscriptionFilter:
    """Handles `subscriptions/listen` for one session."""

    def __init__(self, enforcement: SessionEnforcement, mcp_tasks: McpTaskHandler, announcer: ListChangeAnnouncer):
        self._enforcement = enforcement
        self._mcp_tasks = mcp_tasks
        self._announcer = announcer

    async def handle_request(self, request: Message, context: Context, forward: Forward) -> Outcome:
        wanted = as_object(request.params.get("notifications"))
        if problem := find_look_alike(wanted, (_URIS, _TASK_IDS)):
            return self._enforcement.refuse(request, context, deny(DecisionGround.MESSAGE, problem))
        kept, pending = dict(wanted), PendingMessage(request, context, forward)
        if wanted.get(_URIS) is not None:
            kept[_URIS] = [
                uri for uri in _as_list(wanted[_URIS]) if self._enforcement.may_pass("resource", str(uri), context)
            ]
        if wanted.get(_TASK_IDS) is not None:
            kept[_TASK_IDS] = [
                each for each in _as_list(wanted[_TASK_IDS]) if await self._mcp_tasks.find(each, pending)
            ]
        if kept != wanted:
            denial = deny(DecisionGround.DEFAULT, "the resources and MCP tasks that it may not follow were left out")
            self._enforcement.record_decision(request, context, denial)
            request = Message.of(request.body | {"params": request.params | {"notifications": kept}})
        # The ids of MCP tasks come from the server, and may be signed tokens.
        outgoing = request.params | {"notifications": kept | {_TASK_IDS: None}}
        with self._announcer.on_subscription(request, context):
            return await self._enforcement.forward_without_rule(request, context, forward, outgoing)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
