"""Check what a server sends that answers no open request: requests, notifications, late replies and stray lines."""

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Context, Delivered, Forward, Message, MessageKind, Outcome, Replied
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.mcp_tasks import McpTaskHandler, carries_task_state
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListCache
from toolvet.proxy.policy.call import deny
from toolvet.proxy.policy.host_question import is_question_id
from toolvet.proxy.policy.messages import find_ambiguity, to_single_line

# A server's `tasks/` requests follow up on one that a rule allowed.
_METHODS_WITHOUT_RULES = frozenset({"ping", "tasks/get", "tasks/result", "tasks/list", "tasks/cancel"})
_SECRET_ANSWER_DENIAL = deny(DecisionGround.SECRET, "the answer holds a secret")


class ServerMessageStage:
    """The stage that applies the policy to messages that a server sends on its own."""

    def __init__(
        self, enforcement: SessionEnforcement, decider: CallDecider, tool_list: ToolListCache, mcp_tasks: McpTaskHandler
    ) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._decider = decider
        self._tool_list = tool_list
        self._mcp_tasks = mcp_tasks

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.method == "notifications/tools/list_changed":
            self._tool_list.invalidate()
        if problem := _find_problem(message):
            self._enforcement.record_decision(
                message, context, decision := deny(DecisionGround.MESSAGE, f"from the server: {problem}")
            )
            is_request = message.kind is MessageKind.REQUEST
            return self._enforcement.build_refusal(message, decision) if is_request else Delivered()
        if message.kind is MessageKind.REQUEST and message.method not in _METHODS_WITHOUT_RULES:
            return await self._handle_request(PendingMessage(message, context, forward))
        if carries_task_state(message):
            return await self._mcp_tasks.handle_notification(message, context, forward)
        return await forward(self._enforcement.sanitize_message(message), context)

    async def _handle_request(self, pending: PendingMessage) -> Outcome:
        """Decide a server's request, and check the client's answer for secrets."""
        request, context, forward = pending
        assessed = await self._decider.decide_server_request(pending)
        if assessed.decision.effect == "deny":
            return self._enforcement.refuse(request, context, assessed.decision, assessed)
        self._enforcement.record_decision(request, context, assessed.decision, assessed)
        outcome = await forward(self._enforcement.sanitize_message(request), context)
        if not isinstance(outcome, Replied):
            return outcome
        if self._shared.engine.masker.holds_secret(outcome.message.body):
            return self._enforcement.refuse(request, context, _SECRET_ANSWER_DENIAL, assessed)
        return Replied(to_single_line(outcome.message), outcome.delivery)


def _find_problem(message: Message) -> str | None:
    """Say why a server's message must not reach the client, or return None."""
    if message.kind is MessageKind.RESPONSE:
        return "a reply that matches no open request, and so cannot be checked"
    if is_question_id(message.id) or is_question_id(message.params.get("requestId")):
        return "it uses an id that is kept for toolvet's own questions"
    return find_ambiguity(message)
