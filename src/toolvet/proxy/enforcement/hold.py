"""Hold a call until a person has answered, or until `wait_s` is over. The request stays open after the wait."""

import asyncio
from time import monotonic

from toolvet.policy.action import action_of
from toolvet.policy.call import Verdict
from toolvet.policy.case import Case
from toolvet.policy.state.approvals import MAX_PENDING, Approval
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.trace.policy_events import ApprovalChanged, Ground
from toolvet.wire import Context

POLL_S = 0.05
_UNGRANTED = {
    "pending": "it needs a person's approval, and request {} has no answer yet. The same call can pass once it has one",
    "refused": "a person refused it (request {})",
    "expired": "its request {} has expired",
    "used": "another call has used its grant {}",
}


async def hold(desk: Desk, passage: Passage, case: Case, binding: str) -> Verdict:
    """Request approval and wait for the answer. `allow` means that there is a grant, which the caller must use."""
    office, context, asking = desk.office, passage.context, case.verdict
    approvals, settings = office.state.approvals, office.judge.policy.approvals
    approval, is_fresh = approvals.request(binding, case.task.id, action_of(case, office.judge), settings.expires_s)
    if approval is None:
        return Verdict(
            "deny", Ground.APPROVAL, f"its task has the limit of {MAX_PENDING} requests waiting", asking.rule
        )
    desk.record(passage.message, context, Verdict("ask", asking.ground, asking.reason, asking.rule, approval.id), case)
    note(context, approval)
    if is_fresh:
        office.herald.ask(approval)
        for approver in approvals.on_request:
            approver(approval)
    deadline, first_state = monotonic() + settings.wait_s, approval.state
    while (approval := approvals.get(approval.id)).state == "pending" and monotonic() < deadline:
        if stop := office.judge.stop(desk.server, desk.task(context), desk.identity):
            return stop
        await asyncio.sleep(POLL_S)
    if approval.state != first_state:
        note(context, approval)
    if approval.state == "granted":
        return Verdict("allow", Ground.APPROVAL, f"granted by {approval.by or 'a person'}", asking.rule, approval.id)
    approvals.mark_told(approval.id)
    return Verdict("deny", Ground.APPROVAL, _UNGRANTED[approval.state].format(approval.id), asking.rule, approval.id)


def note(context: Context, approval: Approval) -> None:
    """Record an approval's current state in the trace."""
    context.record(ApprovalChanged(approval=approval.id, state=approval.state, tool=approval.tool, by=approval.by))
