"""Check what a server answers to an admitted call, and what the client sends to continue that call."""

from msgspec import structs

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Cause, Context, Json, Message, Replied, Unknown, as_object
from toolvet.proxy.enforcement.decide import CallDecider
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.policy import replies, safe_mode
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyDecision, deny, digest_of
from toolvet.proxy.policy.host_question import uses_question_id


class ReplyChecker:
    """Checks the final and the interim replies of one session's calls."""

    def __init__(self, enforcement: SessionEnforcement, decider: CallDecider) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._decider = decider

    def finish(self, assessed: AssessedCall, request: Message, context: Context, outcome: Replied) -> Replied:
        """Check a final reply and journal it. If the caller cannot be given it, the outcome counts as unknown."""
        try:
            checked = self._check(assessed, request, context, outcome)
        except Exception:
            self._shared.engine.record_outcome(assessed, Unknown(Cause.INTERNAL, "its reply could not be passed on"))
            raise
        self._shared.engine.record_outcome(assessed, outcome)
        return checked

    def check_interim(self, assessed: AssessedCall, request: Message, context: Context, outcome: Replied) -> Replied:
        """Check a reply that is not final. A client may show it to the model, so only its shape goes unchecked."""
        return self._check(structs.replace(assessed, tool=None), request, context, outcome)

    async def check_input_requests(
        self, result: Json, pending: PendingMessage, admitted: set[str]
    ) -> PolicyDecision | None:
        """Return a denial if a request inside a result is denied. Modern servers send their own requests that way.

        `admitted` collects the requests that passed, since an MCP task repeats its open requests in every poll.
        """
        if uses_question_id(result):
            denial = deny(DecisionGround.MESSAGE, "its server used an id that is kept for toolvet's own questions")
            self._enforcement.record_decision(pending.message, pending.context, denial)
            return denial
        for key, input_request in as_object(result.get("inputRequests")).items():
            if (digest := digest_of([key, input_request])) in admitted:
                continue
            members = as_object(input_request)
            request = Message.request(0, str(members.get("method")), as_object(members.get("params")))
            assessed = await self._decider.decide_server_request(pending._replace(message=request))
            self._enforcement.record_decision(request, pending.context, decision := assessed.decision, assessed)
            if decision.effect == "deny":
                reason = f"its server asked for {assessed.call.name}, and {decision.reason}"
                return structs.replace(decision, reason=reason)
            admitted.add(digest)
        return None

    def check_continuation(self, assessed: AssessedCall, request: Message) -> PolicyDecision | None:
        """Return a denial if an unfinished call may not continue.

        Safe mode allows reading a result, which changes nothing. It refuses an answer that would let a write proceed.
        """
        engine, state, call = self._shared.engine, self._shared.state, assessed.call
        if denial := engine.check_access(call.server, state.tasks.get(assessed.task.id), call.identity):
            return denial
        if engine.masker.holds_secret(request.params.get("inputResponses")):
            return deny(DecisionGround.SECRET, "its answers hold a secret")
        proceeds = assessed.is_write and request.method not in ("tasks/get", "tasks/result")
        return safe_mode.check(state, assessed, engine.policy) if proceeds else None

    def _check(self, assessed: AssessedCall, request: Message, context: Context, outcome: Replied) -> Replied:
        engine = self._shared.engine
        if denial := replies.check(outcome.message, assessed.tool, engine.settings.replies):
            return Replied(self._enforcement.refuse(request, context, denial, assessed).message, outcome.delivery)
        engine.record_reply(assessed, outcome.message)
        reply = self._enforcement.sanitize_message(outcome.message)
        return outcome if reply is outcome.message else Replied(reply, outcome.delivery)
