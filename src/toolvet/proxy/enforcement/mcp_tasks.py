"""Follow a call that its server runs as an MCP task, through polls, notifications and restarts of the proxy.

The call is decided and charged once. Only the toolvet task that made it may continue it or read its result.
"""

from msgspec import structs

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Cause, Context, Delivered, Forward, Message, Outcome, Replied, Unknown, as_object
from toolvet.core.wire.revisions import META_VERSION, MODERN
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.reply_checks import ReplyChecker
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListError
from toolvet.proxy.enforcement.unfinished import McpTask
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.proxy.policy.state.mcp_tasks import StoredMcpTask

_FOREIGN_TASK_DENIAL = deny(DecisionGround.TASK, "that MCP task was not started by this caller's task")
_RESTORED_DECISION = PolicyDecision("allow", DecisionGround.TASK, "it was admitted before the proxy started")
_PAYLOAD_KEYS = frozenset({"result", "inputRequests"})


def carries_task_state(message: Message) -> bool:
    """Whether a notification can take the place of a poll. A legacy one cannot, as it has only the task's status."""
    if message.method == "notifications/tasks":
        return True
    return (message.method or "").startswith("notifications/tasks/") and not _PAYLOAD_KEYS.isdisjoint(message.params)


class McpTaskHandler:
    """Handles the requests and notifications about MCP tasks in one session."""

    def __init__(self, enforcement: SessionEnforcement, decider: CallDecider, checker: ReplyChecker) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._decider = decider
        self._checker = checker

    async def begin(self, assessed: AssessedCall, pending: PendingMessage, outcome: Replied) -> Replied:
        """Record the MCP task with which a server answered a call, and check that answer."""
        result, call = outcome.message.result, assessed.call
        mcp_task_id = as_object(result.get("task", result)).get("taskId")
        masked_call = structs.replace(call, arguments=self._shared.engine.masked_arguments(assessed))
        self._shared.state.mcp_tasks.add(assessed.task.id, mcp_task_id, StoredMcpTask(masked_call, assessed.write_id))
        return await self._check_state(self._shared.unfinished.add_mcp_task(assessed, mcp_task_id), pending, outcome)

    async def find(self, mcp_task_id: object, pending: PendingMessage) -> McpTask | None:
        """Return an MCP task of this caller, even one that was started through another run of the proxy."""
        server, owner = self._enforcement.server, self._enforcement.current_task(pending.context)
        if known := self._shared.unfinished.find_mcp_task(server, owner.id, mcp_task_id):
            return known
        if (stored := self._shared.state.mcp_tasks.find(server, owner.id, mcp_task_id)) is None:
            return None
        try:
            assessed = await self._decider.assess_fresh(stored.call, pending)
        except ToolListError:  # The request that follows will report what is wrong with the server.
            assessed = self._shared.engine.assess(stored.call, owner, None)
        assessed.decision = _RESTORED_DECISION
        if stored.write_id and self._shared.state.journal.get(stored.write_id).state in ("sending", "unknown"):
            assessed.write_id, assessed.outlived_its_proxy = stored.write_id, True
        return self._shared.unfinished.add_mcp_task(assessed, mcp_task_id)

    async def handle_request(self, request: Message, context: Context, forward: Forward) -> Outcome:
        pending = PendingMessage(request, context, forward)
        if (mcp_task := await self.find(request.params.get("taskId"), pending)) is None:
            return self._enforcement.refuse(request, context, _FOREIGN_TASK_DENIAL)
        assessed = mcp_task.assessed
        if request.method != "tasks/cancel" and (denial := self._checker.check_continuation(assessed, request)):
            return self._enforcement.refuse(request, context, denial, assessed)
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied):
            return outcome
        if request.method == "tasks/result":
            return self._checker.finish(assessed, request, context, outcome)
        return await self._check_state(mcp_task, pending, outcome)

    async def handle_notification(self, message: Message, context: Context, forward: Forward) -> Outcome:
        """Check a notification that carries a task's state, as if the client had polled for it."""
        server, owner = self._enforcement.server, self._enforcement.current_task(context)
        if mcp_task := self._shared.unfinished.find_mcp_task(server, owner.id, message.params.get("taskId")):
            relaying = self._relay_state(mcp_task, PendingMessage(message, context, forward))
            if "inputRequests" not in message.params or not self._shared.mode.involves_people:
                return await relaying
            # A question may be held for approval, and the server's other messages must not wait for that.
            self._enforcement.link.run_until_closed(relaying)
        else:
            self._enforcement.record_decision(message, context, _FOREIGN_TASK_DENIAL)
        return Delivered()

    async def _relay_state(self, mcp_task: McpTask, pending: PendingMessage) -> Outcome:
        """Pass on a task's state. If it is refused, the client learns that the task has failed, and why."""
        message, context, forward = pending
        poll = Message.request(0, "tasks/get", {"_meta": {META_VERSION: MODERN[-1]}})
        if denial := self._checker.check_continuation(mcp_task.assessed, poll):
            reply = self._enforcement.refuse(poll, context, denial, mcp_task.assessed).message
        else:
            state = Replied(poll.reply(message.params))
            reply = (await self._check_state(mcp_task, pending._replace(message=poll), state)).message
        checked = reply.result or (
            {key: value for key, value in message.params.items() if key not in _PAYLOAD_KEYS}
            | {"status": "failed", "error": reply.error}
        )
        return await forward(
            self._enforcement.sanitize_message(Message.of(message.body | {"params": checked})), context
        )

    async def _check_state(self, mcp_task: McpTask, pending: PendingMessage, outcome: Replied) -> Replied:
        (request, context, _), assessed, state = pending, mcp_task.assessed, outcome.message.result
        if denial := await self._checker.check_input_requests(state, pending, mcp_task.admitted_inputs):
            return self._enforcement.build_refusal(request, denial)
        if state.get("status") == "cancelled":
            self._shared.engine.record_outcome(assessed, Unknown(Cause.CANCELLED, "its task was cancelled"))
        elif state.get("status") == "failed":
            failure = request.error_reply(0, str(state.get("statusMessage", "failed")))
            self._shared.engine.record_outcome(assessed, Replied(failure))
        if "result" not in state:
            return self._checker.check_interim(assessed, request, context, outcome)
        # The result is nested in the MCP task's state, so a refusal of it is nested there too.
        call_request = Message.of(request.body | {"method": "tools/call"})
        result = Replied(request.reply(as_object(state["result"])))
        final = self._checker.finish(assessed, call_request, context, result).message
        nested = final if final.error else request.reply(state | {"result": final.result})
        return Replied(self._enforcement.sanitize_message(nested), outcome.delivery)
