"""Send an admitted call, follow it through its `input_required` rounds and task polls, and check its replies."""

from collections.abc import Awaitable

from msgspec import structs

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Cause, Context, Forward, Json, Message, NotSent, Outcome, Replied, Unknown, as_object
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListError
from toolvet.proxy.policy import replies, safe_mode
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision, deny

_FOREIGN_TASK_DENIAL = deny(
    DecisionGround.TASK, "that MCP task was not started by this caller's task through this proxy"
)
_CANCELLED_DETAIL = "the caller stopped waiting"


class CallForwarder:
    """Takes each call of one session from its decision to its final reply."""

    def __init__(self, enforcement: SessionEnforcement, decider: CallDecider) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._decider = decider

    def handle_call(self, request: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        """Decide a call, and send or refuse it. An allowed read is sent without waiting for anything."""
        call = PolicyCall.from_client_request(request, self._enforcement.server, self._enforcement.identity)
        assessed = self._decider.assess_cached(call, request, context)
        if assessed and assessed.decision.effect == "allow" and not assessed.is_write and not _is_later_round(request):
            return self._send_or_refuse(self._decider.admit(assessed), request, context, forward)
        return self._wait_and_send(call, assessed, PendingMessage(request, context, forward))

    async def handle_task_request(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Handle a request about an MCP task. Only the toolvet task that started it may ask."""
        pending, task = PendingMessage(request, context, forward), self._enforcement.current_task(context)
        assessed = self._shared.unfinished.find_mcp_task(
            self._enforcement.server, task.id, request.params.get("taskId")
        )
        if assessed is None:
            return self._enforcement.refuse(request, context, _FOREIGN_TASK_DENIAL)
        if denial := None if request.method == "tasks/cancel" else self._check_continuation(assessed, request):
            return self._enforcement.refuse(request, context, denial, assessed)
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied):
            return outcome
        if request.method == "tasks/result":
            return self._finish(assessed, request, context, outcome)
        return await self._handle_task_state(assessed, pending, outcome)

    async def _wait_and_send(self, call: PolicyCall, assessed: AssessedCall | None, pending: PendingMessage) -> Outcome:
        """Handle a call that may have to wait: for the tool list, an identical write or an approval."""
        try:
            assessed = assessed or await self._decider.assess_fresh(call, pending)
            if assessed.decision.effect != "deny":
                assessed = self._continue_earlier_call(assessed, pending) or await self._decider.wait_and_admit(
                    assessed, pending
                )
        except ToolListError as error:
            self._enforcement.record_decision(pending.message, pending.context, deny(DecisionGround.PIN, str(error)))
            return NotSent(error.cause, str(error))
        return await self._send_or_refuse(assessed, *pending)

    def _continue_earlier_call(self, assessed: AssessedCall, pending: PendingMessage) -> AssessedCall | None:
        """Return the earlier call that this round continues, or None if the request must be admitted as a new call.

        A round shares the decision of the earlier call, unless it needs an approval that the earlier call did not have.
        """
        request, context, _ = pending
        if not _is_later_round(request):
            return None
        earlier = self._shared.unfinished.pop_round(assessed, context.session, request.params.get("requestState"))
        if earlier is None or (assessed.decision.effect == "ask" and earlier.decision.approval is None):
            return None
        if denial := self._check_continuation(earlier, request):
            return structs.replace(assessed, decision=denial)
        if earlier.write_id is not None:
            self._shared.state.journal.set_state(earlier.write_id, "sending")
        return earlier

    def _check_continuation(self, assessed: AssessedCall, request: Message) -> PolicyDecision | None:
        """Return a denial if an unfinished call may not continue.

        Safe mode allows reading a result, which changes nothing. It refuses an answer that would let a write proceed.
        """
        engine, state = self._shared.engine, self._shared.state
        if denial := engine.check_access(
            assessed.call.server, state.tasks.get(assessed.task.id), assessed.call.identity
        ):
            return denial
        if engine.masker.holds_secret(request.params.get("inputResponses")):
            return deny(DecisionGround.SECRET, "its answers hold a secret")
        proceeds = assessed.is_write and request.method not in ("tasks/get", "tasks/result")
        return safe_mode.check(state, assessed, engine.policy) if proceeds else None

    async def _send_or_refuse(
        self, assessed: AssessedCall, request: Message, context: Context, forward: Forward
    ) -> Outcome:
        engine = self._shared.engine
        if assessed.decision.effect == "deny":
            engine.record_refusal(assessed, assessed.decision)
            return self._enforcement.refuse(request, context, assessed.decision, assessed)
        try:
            self._enforcement.record_decision(request, context, assessed.decision, assessed)
            outcome = await forward(request, context)
        except BaseException:
            engine.record_outcome(
                assessed, (Unknown if context.was_sent else NotSent)(Cause.CANCELLED, _CANCELLED_DETAIL)
            )
            raise
        if type(outcome) is not Replied:
            engine.record_outcome(assessed, outcome)
            return outcome
        result = outcome.message.result
        if result.get("resultType", "complete") == "complete" and "task" not in result:
            return self._finish(assessed, request, context, outcome)
        return await self._handle_interim_reply(assessed, PendingMessage(request, context, forward), outcome)

    async def _handle_interim_reply(self, assessed: AssessedCall, pending: PendingMessage, outcome: Replied) -> Outcome:
        """Handle a reply that may not be final.

        A client may show an interim reply to the model, so it gets every check of a result except that of its shape.
        """
        request, context, _ = pending
        result, unfinished = outcome.message.result, self._shared.unfinished
        if result.get("resultType") == "input_required":
            if assessed.write_id is not None:
                self._shared.state.journal.set_state(assessed.write_id, "prepared", "the server asked for more input")
            if denial := await self._check_input_requests(result, pending):
                return self._enforcement.build_refusal(request, denial)
            unfinished.add_round(assessed, context.session, result.get("requestState"))
        elif result.get("resultType") == "task" or ("task" in request.params and "task" in result):
            unfinished.add_mcp_task(assessed, as_object(result.get("task", result)).get("taskId"))
            return await self._handle_task_state(assessed, pending, outcome)
        else:
            return self._finish(assessed, request, context, outcome)
        return self._check_reply(structs.replace(assessed, tool=None), request, context, outcome)

    async def _handle_task_state(self, assessed: AssessedCall, pending: PendingMessage, outcome: Replied) -> Outcome:
        request, context, _ = pending
        state = outcome.message.result
        if denial := await self._check_input_requests(state, pending):
            return self._enforcement.build_refusal(request, denial)
        if state.get("status") == "cancelled":
            self._shared.engine.record_outcome(assessed, Unknown(Cause.CANCELLED, "its task was cancelled"))
        elif state.get("status") == "failed":
            self._shared.engine.record_outcome(
                assessed, Replied(request.error_reply(0, str(state.get("statusMessage", "failed"))))
            )
        if "result" not in state:
            return self._check_reply(structs.replace(assessed, tool=None), request, context, outcome)
        # The result is nested in the MCP task's state, so a refusal of it is nested there too.
        call_request = Message.of(request.body | {"method": "tools/call"})
        final = self._finish(
            assessed, call_request, context, Replied(request.reply(as_object(state["result"])))
        ).message
        return Replied(final if final.error else request.reply(state | {"result": final.result}), outcome.delivery)

    async def _check_input_requests(self, result: Json, pending: PendingMessage) -> PolicyDecision | None:
        """Return a denial if a request inside a result is denied. Modern servers send their own requests that way."""
        for input_request in map(as_object, as_object(result.get("inputRequests")).values()):
            server_request = Message.request(
                0, str(input_request.get("method")), as_object(input_request.get("params"))
            )
            assessed = await self._decider.decide_server_request(
                PendingMessage(server_request, pending.context, pending.forward)
            )
            self._enforcement.record_decision(server_request, pending.context, decision := assessed.decision, assessed)
            if decision.effect == "deny":
                return structs.replace(
                    decision, reason=f"its server asked for {assessed.call.name}, and {decision.reason}"
                )
        return None

    def _finish(self, assessed: AssessedCall, request: Message, context: Context, outcome: Replied) -> Replied:
        """Check a final reply and journal it. If the caller cannot be given it, the outcome counts as unknown."""
        try:
            checked = self._check_reply(assessed, request, context, outcome)
        except Exception:
            self._shared.engine.record_outcome(assessed, Unknown(Cause.INTERNAL, "its reply could not be passed on"))
            raise
        self._shared.engine.record_outcome(assessed, outcome)
        return checked

    def _check_reply(self, assessed: AssessedCall, request: Message, context: Context, outcome: Replied) -> Replied:
        engine = self._shared.engine
        if denial := replies.check(outcome.message, assessed.tool, engine.settings.replies):
            return Replied(self._enforcement.refuse(request, context, denial, assessed).message, outcome.delivery)
        engine.record_reply(assessed, outcome.message)
        reply = self._enforcement.sanitize_message(outcome.message)
        return outcome if reply is outcome.message else Replied(reply, outcome.delivery)


def _is_later_round(request: Message) -> bool:
    params = request.params
    return "inputResponses" in params or "requestState" in params
