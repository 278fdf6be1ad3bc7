"""Send an admitted call, and follow it through its `input_required` rounds."""

from collections.abc import Awaitable
from functools import partial

from msgspec import structs

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Cause, Context, Forward, Message, NotSent, Outcome, Replied, Unknown
from toolvet.proxy.enforcement.asking_in_host import InputRequired
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.hold import hold_request
from toolvet.proxy.enforcement.mcp_tasks import McpTaskHandler
from toolvet.proxy.enforcement.reply_checks import ReplyChecker
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListError
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyCall, deny

_CANCELLED_DETAIL = "the caller stopped waiting"
_NOTHING_LEFT = NotSent(Cause.UNREACHABLE, "it failed before any request that could change its service had left")


class CallForwarder:
    """Takes each call of one session from its decision to its final reply."""

    def __init__(
        self, enforcement: SessionEnforcement, decider: CallDecider, checker: ReplyChecker, mcp_tasks: McpTaskHandler
    ) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._decider = decider
        self._checker = checker
        self._mcp_tasks = mcp_tasks

    def handle_call(self, request: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        """Decide a call, and send or refuse it. An allowed read is sent without waiting for anything."""
        call = PolicyCall.from_client_request(
            request, self._enforcement.server, self._enforcement.identity, context.claims
        )
        assessed = self._decider.assess_cached(call, request, context)
        if assessed and assessed.decision.effect == "allow" and not assessed.is_write and not _is_later_round(request):
            return self._send_or_refuse(self._decider.admit(assessed), request, context, forward)
        return self._wait_and_send(call, assessed, PendingMessage(request, context, forward))

    async def _wait_and_send(self, call: PolicyCall, assessed: AssessedCall | None, pending: PendingMessage) -> Outcome:
        """Handle a call that may have to wait: for the tool list, an identical write or an approval."""
        pending = pending._replace(message=self._enforcement.host_questions.take_answer(*pending[:2], call))
        try:
            assessed = assessed or await self._decider.assess_fresh(call, pending)
            if assessed.decision.effect != "deny":
                assessed = self._continue_earlier_call(assessed, pending) or await self._decider.wait_and_admit(
                    assessed, pending
                )
        except InputRequired as question:
            return question.reply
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
        if denial := self._checker.check_continuation(earlier, request):
            return structs.replace(assessed, decision=denial)
        if earlier.write_id is not None:
            self._shared.state.journal.set_state(earlier.write_id, "sending")
        return earlier

    async def _send_or_refuse(
        self, assessed: AssessedCall, request: Message, context: Context, forward: Forward
    ) -> Outcome:
        engine = self._shared.engine
        if assessed.decision.effect == "deny":
            engine.record_refusal(assessed, assessed.decision)
            return self._enforcement.refuse(request, context, assessed.decision, assessed)
        context.reads_only = assessed.reads_only
        if engine.settings.unapproved_operations == "ask":
            pending = PendingMessage(request, context, forward)
            context.ask_about_request = partial(hold_request, self._enforcement, pending, assessed)
        try:
            self._enforcement.record_decision(request, context, assessed.decision, assessed)
            outcome = await forward(request, context)
        except BaseException:
            may_have_acted = context.was_sent and not context.changed_nothing
            engine.record_outcome(
                assessed, (Unknown if may_have_acted else NotSent)(Cause.CANCELLED, _CANCELLED_DETAIL)
            )
            raise
        if type(outcome) is not Replied:
            engine.record_outcome(assessed, outcome)
            return outcome
        if context.changed_nothing:
            engine.record_outcome(assessed, _NOTHING_LEFT)
        result = outcome.message.result
        if result.get("resultType", "complete") == "complete" and "task" not in result:
            return self._checker.finish(assessed, request, context, outcome)
        return await self._handle_interim_reply(assessed, PendingMessage(request, context, forward), outcome)

    async def _handle_interim_reply(self, assessed: AssessedCall, pending: PendingMessage, outcome: Replied) -> Outcome:
        """Handle a reply that may not be final: a request for more input, or an MCP task."""
        (request, context, _), result = pending, outcome.message.result
        if result.get("resultType") == "task" or ("task" in request.params and "task" in result):
            return await self._mcp_tasks.begin(assessed, pending, outcome)
        if result.get("resultType") != "input_required":
            return self._checker.finish(assessed, request, context, outcome)
        if assessed.write_id is not None:
            self._shared.state.journal.set_state(assessed.write_id, "prepared", "the server asked for more input")
        if denial := await self._checker.check_input_requests(result, pending, set()):
            return self._enforcement.build_refusal(request, denial)
        self._shared.unfinished.add_round(assessed, context.session, result.get("requestState"))
        return self._checker.check_interim(assessed, request, context, outcome)


def _is_later_round(request: Message) -> bool:
    params = request.params
    return "inputResponses" in params or "requestState" in params
