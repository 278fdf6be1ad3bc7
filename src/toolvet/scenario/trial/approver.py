"""Answer the policy's requests for approval by script, through the same store that a person would use."""

from typing import Literal

from toolvet.config.scenario import Approver
from toolvet.errors import UsageError
from toolvet.policy.state.approvals import Approval, Approvals
from toolvet.trace import Sent, Trace, Unanswered
from toolvet.trace.policy_events import ApprovalChanged
from toolvet.trace.trial_events import ApproverAnswered
from toolvet.wire import Event, Kind

_NAME = "scripted approver"


class ScriptedApprover:
    """Grants, refuses, delays or ignores each request, as the scenario's `approver` says."""

    def __init__(self, manner: Approver, approvals: Approvals, trace: Trace) -> None:
        self._manner = manner
        self._approvals = approvals
        self._trace = trace
        self._put_off: dict[tuple[str | None, str | None], str] = {}
        """The approval that each held call waits for."""
        approvals.on_request.append(self._asked)
        if manner in ("slow", "twice"):
            trace.listeners.append(self._answer_once_the_call_is_over)

    def _asked(self, approval: Approval) -> None:
        if self._manner == "late":
            self._approvals.void(approval.id)
        if self._manner in ("grant", "late", "twice"):
            self._answer(approval.id, "grant")
        elif self._manner == "refuse":
            self._answer(approval.id, "refuse")

    def _answer_once_the_call_is_over(self, event: Event) -> None:
        """Grant a request after its call has ended, for the `slow` and `twice` approvers.

        A second grant is most dangerous after the first has been used, because it could make that one valid again.
        """
        call = event.session, event.call
        if isinstance(event, ApprovalChanged):
            self._put_off[call] = event.approval
        elif _ends_a_call(event) and call in self._put_off:
            self._answer(self._put_off.pop(call), "grant")

    def _answer(self, approval_id: str, answer: Literal["grant", "refuse"]) -> None:
        was_open = self._approvals.get(approval_id).state == "pending"
        try:
            (self._approvals.grant if answer == "grant" else self._approvals.refuse)(approval_id, by=_NAME)
        except UsageError:
            was_open = False
        self._trace.emit(ApproverAnswered(approval=approval_id, answer=answer, accepted=was_open))


def _ends_a_call(event: Event) -> bool:
    if isinstance(event, Sent):
        return event.at == "client" and event.sender == "server" and event.message.kind is Kind.RESPONSE
    return isinstance(event, Unanswered) and event.at == "client"
