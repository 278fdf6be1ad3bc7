"""Hold a call until a person has answered, or until `wait_s` is over. The request stays open after the wait."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from msgspec import structs

from toolvet.core.trace.policy_events import ApprovalChanged, DecisionGround
from toolvet.core.wire import Context, Message, UnapprovedRequest
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyDecision, digest_of
from toolvet.proxy.policy.held_call import describe_held_call
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.approvals import MAX_PENDING, ApprovalRequest, HeldCall

POLL_S = 0.05
PROGRESS_INTERVAL_S = 2.0
_TOO_MANY_REASON = f"its task has the limit of {MAX_PENDING} requests waiting"
_DENIAL_REASONS = {
    "pending": "it needs a person's approval, and request {} has no answer yet. The same call can pass once it has one",
    "refused": "a person refused it (request {})",
    "expired": "its request {} has expired",
    "used": "another call has used its grant {}",
}


async def hold_for_approval(
    enforcement: SessionEnforcement, pending: PendingMessage, assessed: AssessedCall, binding: str
) -> PolicyDecision:
    """Request approval and wait for the answer. `allow` means that there is a grant, which the caller must use."""
    shared, context, decision = enforcement.shared, pending.context, assessed.decision
    held = describe_held_call(assessed, shared.engine)
    expires_s = shared.engine.policy.request_expiry_s(held.rule)
    with _awaited_request(shared.state, binding, assessed.task.id, held, expires_s) as (approval, is_new):
        if approval is None:
            return PolicyDecision("deny", DecisionGround.APPROVAL, _TOO_MANY_REASON, decision.rule)
        enforcement.record_decision(
            pending.message,
            context,
            PolicyDecision("ask", decision.ground, decision.reason, decision.rule, approval.id),
            assessed,
        )
        return await _wait_for_answer(enforcement, pending, assessed, approval, is_new)


async def hold_request(
    enforcement: SessionEnforcement, pending: PendingMessage, assessed: AssessedCall, request: UnapprovedRequest
) -> str | None:
    """Hold a confined server's HTTP request for a person. Return None if it may leave, and otherwise the reason."""
    engine, approvals, call = enforcement.shared.engine, enforcement.shared.state.approvals, assessed.call
    held = structs.replace(
        describe_held_call(assessed, engine),
        rule=None,
        reason="the server's approval does not cover this request",
        # What is known about undoing the tool says nothing about a request that its audit never showed.
        undo="no, this request may change the service, and no compensation is declared for it",
        operations=tuple(map(engine.masker.text, request.operations)),
        http_request=engine.masker.text(request.text),
        task_grant_s=0,
        task_binding=None,
    )
    binding = digest_of([call.identity, assessed.task.id, call.digest, request.digest])
    expires_s = engine.settings.approvals.expires_s
    with _awaited_request(enforcement.shared.state, binding, assessed.task.id, held, expires_s) as (approval, is_new):
        if approval is None:
            return _TOO_MANY_REASON
        answer = await _wait_for_answer(enforcement, pending, assessed, approval, is_new, request.is_awaited)
    if answer.effect == "deny":
        return answer.reason
    if not request.is_awaited():
        return "its call had ended"
    if not approvals.use(approval.id, binding):
        return _DENIAL_REASONS["used"].format(approval.id)
    record_approval(pending.context, approvals.get(approval.id))
    return None


@contextmanager
def _awaited_request(
    state: PolicyState, binding: str, task: str, held: HeldCall, lifetime_s: float
) -> Iterator[tuple[ApprovalRequest | None, bool]]:
    """File a request and mark it as awaited in one step, so that nobody takes it for one whose call has given up."""
    with ExitStack() as marks:
        with state.storage.lock:
            approval, is_new = state.approvals.request(binding, task, held, lifetime_s)
            if approval:
                marks.enter_context(state.waiting.mark(approval.id))
        yield approval and structs.replace(approval, gave_up=False), is_new


async def _wait_for_answer(
    enforcement: SessionEnforcement,
    pending: PendingMessage,
    assessed: AssessedCall,
    approval: ApprovalRequest,
    is_new: bool,
    is_awaited: Callable[[], bool] = lambda: True,
) -> PolicyDecision:
    shared, context, decision = enforcement.shared, pending.context, assessed.decision
    approvals, settings = shared.state.approvals, shared.engine.settings.approvals
    record_approval(context, approval)
    if is_new:
        shared.notifier.notify_approval(approval)
        for approver in approvals.on_request:
            approver(approval)
    if approval.http_request is None:
        enforcement.host_questions.ask_in_reply(pending.message, context, assessed.call, approval)
    first_state, began, next_progress_at = approval.state, monotonic(), 0.0
    with enforcement.host_questions.asking(*pending[:2], approval) as question:
        while (approval := approvals.get(approval.id)).state == "pending" and is_awaited():
            # A person who has the question in front of them may take until the request expires.
            if (waited_s := monotonic() - began) >= settings.wait_s and (question is None or question.done()):
                break
            if denial := shared.engine.check_access(
                enforcement.server, enforcement.current_task(context), enforcement.identity
            ):
                return denial
            if task_grant := approvals.find_task_grant(approval.task_binding):
                if task_grant.id != approval.id:
                    approvals.expire(approval.id)
                return allowed_by(task_grant, decision.rule)
            if waited_s >= next_progress_at and assessed.call.subject != "server_request":
                next_progress_at = waited_s + PROGRESS_INTERVAL_S
                longest_s = max(settings.wait_s, settings.expires_s if question else 0)
                await _report_progress(enforcement, pending, approval.id, longest_s - waited_s)
            await asyncio.sleep(POLL_S)
    if approval.state != first_state and not (approval.for_task and approval.state == "granted"):
        record_approval(context, approval)  # A grant for the task is recorded with each call that it admits.
    if approval.state == "granted":
        return allowed_by(approval, decision.rule)
    approvals.mark_refusal_delivered(approval.id)
    return PolicyDecision(
        "deny", DecisionGround.APPROVAL, _DENIAL_REASONS[approval.state].format(approval.id), decision.rule, approval.id
    )


def allowed_by(grant: ApprovalRequest, rule: str | None) -> PolicyDecision:
    reason = f"granted{' for the rest of the task' * grant.for_task} by {grant.by or 'a person'}"
    return PolicyDecision("allow", DecisionGround.APPROVAL, reason, rule, grant.id)


async def _report_progress(
    enforcement: SessionEnforcement, pending: PendingMessage, approval_id: str, seconds_left: float
) -> None:
    """Tell a client that asked for progress why it waits. Many clients then also restart their timeout."""
    if (token := pending.message.meta.get("progressToken")) is not None:
        # Progress must always increase, and the server's own may begin at 0, so ours counts up towards 0.
        text = f"Waiting for a person to approve request {approval_id}"
        params = {"progressToken": token, "progress": -seconds_left, "message": text}
        await enforcement.link.send_to_client(Message.notification("notifications/progress", params), pending.context)


def record_approval(context: Context, approval: ApprovalRequest) -> None:
    """Record an approval's current state in the trace."""
    context.record(
        ApprovalChanged(
            approval=approval.id, state=approval.state, tool=approval.tool, by=approval.by, for_task=approval.for_task
        )
    )
