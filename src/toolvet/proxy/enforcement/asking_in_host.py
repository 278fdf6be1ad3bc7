"""Ask the person at the host about a held call, by elicitation.

In the legacy era the proxy sends a request of its own while the call waits. In the modern era it answers the call with
`input_required`, and the client makes the call again with the person's answer.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from toolvet.config.base_policy import is_base_rule
from toolvet.core.errors import UsageError
from toolvet.core.wire import Context, Json, Message, Replied, as_object
from toolvet.core.wire.revisions import is_modern
from toolvet.proxy.policy import host_question
from toolvet.proxy.policy.approvers import Answerer, why_cannot_grant
from toolvet.proxy.policy.call import LOCAL_IDENTITY, PolicyCall
from toolvet.proxy.policy.state.approvals import ApprovalRequest

if TYPE_CHECKING:
    from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement

MAX_OPEN_QUESTIONS = 10_000
_ROUND_KEYS = ("requestState", "inputResponses")
_METHODS_WITH_ROUNDS = ("tools/call", "prompts/get", "resources/read")
_KEY = f"{host_question.ID_PREFIX}answer"


class InputRequired(Exception):
    """Ends a modern call with our question as its reply."""

    def __init__(self, reply: Replied) -> None:
        self.reply = reply


class _OpenQuestion(NamedTuple):
    approval: str
    call_digest: str
    server_round: Json
    """The state and the answers that the call carried for its server, which the client will not send again."""


class HostQuestions:
    """The questions that one session puts to its host."""

    def __init__(self, enforcement: "SessionEnforcement") -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._open: dict[str, _OpenQuestion] = {}
        self._dismissed: set[str] = set()
        """The requests whose question was just dismissed. The round that says so must not ask again."""

    def ask_in_reply(self, request: Message, context: Context, call: PolicyCall, approval: ApprovalRequest) -> None:
        """Raise `InputRequired` if this is a modern call whose host may be asked."""
        if approval.id in self._dismissed:
            self._dismissed.remove(approval.id)
        elif request.method in _METHODS_WITH_ROUNDS and context.offers_forms and self._may_ask(approval, context):
            state = host_question.new_question_id()
            server_round = {key: request.params[key] for key in _ROUND_KEYS if key in request.params}
            self._open[state] = _OpenQuestion(approval.id, call.digest, server_round)
            if len(self._open) > MAX_OPEN_QUESTIONS:
                del self._open[next(iter(self._open))]
            question = {
                "method": host_question.METHOD,
                "params": {"mode": "form"} | host_question.build_question(approval),
            }
            result = {"resultType": "input_required", "inputRequests": {_KEY: question}, "requestState": state}
            raise InputRequired(Replied(request.reply(result)))

    def take_answer(self, request: Message, context: Context, call: PolicyCall) -> Message:
        """Apply the answer that a modern call carries, and return the call as it was before our question."""
        if not host_question.is_question_id(state := request.params.get("requestState")):
            return request
        params = {key: value for key, value in request.params.items() if key not in _ROUND_KEYS}
        if (question := self._open.pop(str(state), None)) and question.call_digest == call.digest:
            params |= question.server_round
            if not self._apply(question.approval, as_object(request.params.get("inputResponses")).get(_KEY), context):
                self._dismissed.add(question.approval)
        return Message.of(request.body | {"params": params})

    @contextmanager
    def asking(
        self, request: Message, context: Context, approval: ApprovalRequest
    ) -> Iterator["asyncio.Task[object] | None"]:
        """Ask a legacy host during the block. A question that is still open at its end is withdrawn."""
        link = self._enforcement.link
        if is_modern(request) or not (
            host_question.offers_forms(link.client_capabilities) and self._may_ask(approval, context)
        ):
            yield None
            return
        question = Message.request(
            host_question.new_question_id(), host_question.METHOD, host_question.build_question(approval)
        )

        async def ask() -> None:
            if isinstance(outcome := await link.send_to_client(question, context), Replied):
                self._apply(approval.id, outcome.message.result, context)

        task = link.run_until_closed(ask())
        try:
            yield task
        finally:
            if task.cancel():
                params = {"requestId": question.id, "reason": "the call waits no longer"}
                link.run_until_closed(link.send_to_client(Message.notification("notifications/cancelled", params)))

    def _may_ask(self, approval: ApprovalRequest, context: Context) -> bool:
        policy = self._shared.engine.policy
        deciding = policy.base.files.values() if policy.base and is_base_rule(approval.rule) else [policy.settings]
        return (
            approval.state == "pending"
            and not self._shared.is_trial
            and all(each.ask_in_host for each in deciding)
            and why_cannot_grant(approval, self._answerer(context)) is None
        )

    def _answerer(self, context: Context) -> Answerer:
        identity = self._enforcement.identity
        return Answerer.local() if identity == LOCAL_IDENTITY else Answerer(identity, context.claims or {})

    def _apply(self, approval_id: str, result: object, context: Context) -> bool:
        """Store the person's answer, and return whether they gave one. Whoever answered first has decided."""
        approvals, answerer = self._shared.state.approvals, self._answerer(context)
        with self._shared.state.storage.lock, suppress(UsageError):
            approval, by = approvals.get(approval_id), f"{answerer.identity} (in the host)"
            if (answer := host_question.read_answer(result, approval)) is None:
                return False
            if answer == "refuse" and approval.state == "pending":
                approvals.refuse(approval_id, by)
            elif answer != "refuse":
                approvals.grant(approval_id, by, for_task=answer == "task", answerer=answerer)
        return True
