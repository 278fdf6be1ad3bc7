"""Send an admitted call, follow it through its `input_required` rounds and task polls, and check its replies."""

from collections.abc import Awaitable

from msgspec import structs

from toolvet.policy import replies, safe_mode
from toolvet.policy.call import Call, Verdict, deny
from toolvet.policy.case import Case
from toolvet.proxy.enforcement.decide import Decider
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.proxy.enforcement.listing import ListingError
from toolvet.trace.policy_events import Ground
from toolvet.wire import Cause, Context, Forward, Json, Message, NotSent, Outcome, Replied, Unknown, as_object

_NOT_YOURS = deny(Ground.TASK, "that MCP task was not started by this caller's task through this proxy")
_ABANDONED = "the caller stopped waiting"


class Carrier:
    """Takes each call of one session from its decision to its final reply."""

    def __init__(self, desk: Desk, decider: Decider) -> None:
        self._desk = desk
        self._office = desk.office
        self._decider = decider

    def call(self, request: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        """Decide a call, and send or refuse it. An allowed read is sent without waiting for anything."""
        call = Call.of(request, self._desk.server, self._desk.identity)
        case = self._decider.at_once(call, request, context)
        if case and case.verdict.effect == "allow" and not case.writes and not _is_a_round(request):
            return self._conclude(self._decider.admitted(case), request, context, forward)
        return self._call_slowly(call, case, Passage(request, context, forward))

    async def poll(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Handle a request about an MCP task. Only the toolvet task that started it may ask."""
        passage, task = Passage(request, context, forward), self._desk.task(context)
        case = self._office.unfinished.task(self._desk.server, task.id, request.params.get("taskId"))
        if case is None:
            return await self._desk.refuse(passage, _NOT_YOURS)
        if refusal := None if request.method == "tasks/cancel" else self._against_going_on(case, request):
            return await self._desk.refuse(passage, refusal, case)
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied):
            return outcome
        if request.method == "tasks/result":
            return self._finish(case, request, context, outcome)
        return await self._polled(case, passage, outcome)

    async def _call_slowly(self, call: Call, case: Case | None, passage: Passage) -> Outcome:
        """Handle a call that may have to wait: for the tool list, an identical write or an approval."""
        try:
            case = case or await self._decider.afresh(call, passage)
            if case.verdict.effect != "deny":
                case = self._continued(case, passage) or await self._decider.clear(case, passage)
        except ListingError as error:
            self._desk.record(passage.message, passage.context, deny(Ground.PIN, str(error)))
            if self._office.dry_run:
                return await passage.forward(passage.message, passage.context)
            return NotSent(error.cause, str(error))
        return await self._conclude(case, *passage)

    def _continued(self, case: Case, passage: Passage) -> Case | None:
        """Return the earlier call that this round continues, or None if the request must be admitted as a new call.

        A round shares the decision of the earlier call, unless it needs an approval that the earlier call did not have.
        """
        request, context, _ = passage
        if not _is_a_round(request):
            return None
        first = self._office.unfinished.take_round(case, context.session, request.params.get("requestState"))
        if first is None or (case.verdict.effect == "ask" and first.verdict.approval is None):
            return None
        if refusal := self._against_going_on(first, request):
            return structs.replace(case, verdict=refusal)
        if first.write_id is not None:
            self._office.state.journal.end(first.write_id, "sending")
        return first

    def _against_going_on(self, case: Case, request: Message) -> Verdict | None:
        """Return a denial if an unfinished call may not continue.

        Safe mode allows reading a result, which changes nothing. It refuses an answer that would let a write proceed.
        """
        judge, state = self._office.judge, self._office.state
        if stop := judge.stop(case.call.server, state.tasks.get(case.task.id), case.call.identity):
            return stop
        if judge.masker.holds_secret(request.params.get("inputResponses")):
            return deny(Ground.SECRET, "its answers hold a secret")
        proceeds = case.writes and request.method not in ("tasks/get", "tasks/result")
        return safe_mode.objection(state, case) if proceeds else None

    async def _conclude(self, case: Case, request: Message, context: Context, forward: Forward) -> Outcome:
        judge = self._office.judge
        if case.verdict.effect == "deny":
            judge.refused(case, case.verdict)
            return await self._desk.refuse(Passage(request, context, forward), case.verdict, case)
        try:
            self._desk.record(request, context, case.verdict, case)
            outcome = await forward(request, context)
        except BaseException:
            judge.settle(case, (Unknown if context.was_sent else NotSent)(Cause.CANCELLED, _ABANDONED))
            raise
        if type(outcome) is not Replied:
            judge.settle(case, outcome)
            return outcome
        result = outcome.message.result
        if result.get("resultType", "complete") == "complete" and "task" not in result:
            return self._finish(case, request, context, outcome)
        return await self._follow(case, Passage(request, context, forward), outcome)

    async def _follow(self, case: Case, passage: Passage, outcome: Replied) -> Outcome:
        """Handle a reply that may not be final.

        A client may show an interim reply to the model, so it gets every check of a result except that of its shape.
        """
        request, context, _ = passage
        result, unfinished = outcome.message.result, self._office.unfinished
        if result.get("resultType") == "input_required":
            if case.write_id is not None:
                self._office.state.journal.end(case.write_id, "prepared", "the server asked for more input")
            if refusal := await self._against_questions(result, passage):
                return self._desk.refusal(request, refusal)
            unfinished.await_round(case, context.session, result.get("requestState"))
        elif result.get("resultType") == "task" or ("task" in request.params and "task" in result):
            unfinished.await_task(case, as_object(result.get("task", result)).get("taskId"))
            return await self._polled(case, passage, outcome)
        else:
            return self._finish(case, request, context, outcome)
        return self._checked(structs.replace(case, tool=None), request, context, outcome)

    async def _polled(self, case: Case, passage: Passage, outcome: Replied) -> Outcome:
        request, context, _ = passage
        state = outcome.message.result
        if refusal := await self._against_questions(state, passage):
            return self._desk.refusal(request, refusal)
        if state.get("status") == "cancelled":
            self._office.judge.settle(case, Unknown(Cause.CANCELLED, "its task was cancelled"))
        elif state.get("status") == "failed":
            self._office.judge.settle(case, Replied(request.error_reply(0, str(state.get("statusMessage", "failed")))))
        if "result" not in state:
            return self._checked(structs.replace(case, tool=None), request, context, outcome)
        # The result is nested in the MCP task's state, so a refusal of it is nested there too.
        as_a_call = Message.of(request.body | {"method": "tools/call"})
        final = self._finish(case, as_a_call, context, Replied(request.reply(as_object(state["result"])))).message
        return Replied(final if final.error else request.reply(state | {"result": final.result}), outcome.delivery)

    async def _against_questions(self, result: Json, passage: Passage) -> Verdict | None:
        """Return a denial if a request inside a result is denied. Modern servers send their own requests that way."""
        for question in map(as_object, as_object(result.get("inputRequests")).values()):
            asked = Message.request(0, str(question.get("method")), as_object(question.get("params")))
            case = await self._decider.of_server(Passage(asked, passage.context, passage.forward))
            self._desk.record(asked, passage.context, verdict := case.verdict, case)
            if verdict.effect == "deny" and not self._office.dry_run:
                return structs.replace(verdict, reason=f"its server asked for {case.call.name}, and {verdict.reason}")
        return None

    def _finish(self, case: Case, request: Message, context: Context, outcome: Replied) -> Replied:
        self._office.judge.settle(case, outcome)
        return self._checked(case, request, context, outcome)

    def _checked(self, case: Case, request: Message, context: Context, outcome: Replied) -> Replied:
        judge = self._office.judge
        if refusal := replies.objection(outcome.message, case.tool, judge.policy.replies):
            self._desk.record(request, context, refusal, case)
            if not self._office.dry_run:
                return Replied(self._desk.refusal(request, refusal).message, outcome.delivery)
        judge.deliver(case, outcome.message)
        reply = self._desk.fit_for_client(outcome.message)
        return outcome if reply is outcome.message else Replied(reply, outcome.delivery)


def _is_a_round(request: Message) -> bool:
    params = request.params
    return "inputResponses" in params or "requestState" in params
