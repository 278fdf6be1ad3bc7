"""Answer the policy's requests for approval by script, through the same store that a person would use."""

from typing import Literal

from toolvet.config.scenario import Approver
from toolvet.core.errors import UsageError
from toolvet.core.trace import MessageSent, Trace, Unanswered
from toolvet.core.trace.policy_events import ApprovalChanged
from toolvet.core.trace.trial_events import ApproverAnswered
from toolvet.core.wire import Event, MessageKind
from toolvet.proxy.policy.approvers import Answerer
from toolvet.proxy.policy.state.approvals import ApprovalRequest, ApprovalRequests

_APPROVER_NAME = "scripted approver"
_ANSWERER = Answerer(_APPROVER_NAME, is_scripted=True)


class ScriptedApprover:
    """Grants, refuses, delays or ignores each request, as the scenario's `approver` says."""

    def __init__(self, mode: Approver, approvals: ApprovalRequests, trace: Trace) -> None:
        self._mode = mode
        self._approvals = approvals
        self._trace = trace
        self._deferred: dict[tuple[str | None, str | None], str] = {}
        """The approval that each held call waits for."""
        approvals.on_request.append(self._on_request)
        if mode in ("slow", "twice"):
            trace.listeners.append(self._grant_after_call)

    def _on_request(self, approval: ApprovalRequest) -> None:
        if self._mode == "late":
            self._approvals.expire(approval.id)
        if self._mode in ("grant", "late", "twice"):
            self._answer(approval.id, "grant")
        elif self._mode == "refuse":
            self._answer(approval.id, "refuse")

    def _grant_after_call(self, event: Event) -> None:
        """Grant a request after its call has ended, for the `slow` and `twice` approvers.

        A second grant is most dangerous after the first has been used, because it could make that one valid again.
        """
        call = event.session, event.call
        if isinstance(event, ApprovalChanged):
            self._deferred[call] = event.approval
        elif _ends_a_call(event) and call in self._deferred:
            self._answer(self._deferred.pop(call), "grant")

    def _answer(self, approval_id: str, answer: Literal["grant", "refuse"]) -> None:
        was_pending = self._approvals.get(approval_id).state == "pending"
        try:
            if answer == "grant":
                self._approvals.grant(approval_id, _APPROVER_NAME, answerer=_ANSWERER)
            else:
                self._approvals.refuse(approval_id, _APPROVER_NAME)
        except UsageError:
            was_pending = False
        self._trace.emit(ApproverAnswered(approval=approval_id, answer=answer, accepted=was_pending))


def _ends_a_call(event: Event) -> bool:
    if isinstance(event, MessageSent):
        return event.at == "client" and event.sender == "server" and event.message.kind is MessageKind.RESPONSE
    return isinstance(event, Unanswered) and event.at == "client"
