"""The part of enforcement that belongs to one client session."""

import os
from typing import NamedTuple

from toolvet.config import ServerConfig
from toolvet.core.timeouts import wait_for
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided, TaskDescribed
from toolvet.core.wire import Cause, Context, Forward, Json, Message, NotSent, Outcome, Replied
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.asking_in_host import HostQuestions
from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
from toolvet.proxy.guard import SessionInfo
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import LOCAL_IDENTITY, CallSubject, PolicyDecision, deny
from toolvet.proxy.policy.host_question import label_server_questions
from toolvet.proxy.policy.messages import to_single_line
from toolvet.proxy.policy.refusal import build_refusal
from toolvet.proxy.policy.replies import with_private_cache_scope, without_secrets
from toolvet.proxy.policy.state.tasks import Task

_STARTUP_TIMEOUT_S = 60
_CLIENT_META_KEYS = (spec.META_VERSION, spec.META_CAPABILITIES, spec.META_CLIENT)


class PendingMessage(NamedTuple):
    """A message that has yet to be forwarded, with its context and the next stage."""

    message: Message
    context: Context
    forward: Forward


class SessionEnforcement:
    """Knows one session's server and caller, records its decisions and builds its refusals."""

    def __init__(self, shared: SharedEnforcement, link: SessionInfo) -> None:
        self.shared = shared
        self.link = link
        self.server = link.server
        self.identity = link.caller.identity or LOCAL_IDENTITY
        self.timeout_s = shared.config.servers.get(link.server, ServerConfig()).timeout_s
        self.host_questions = HostQuestions(self)
        self._recorded_task: Task | None = None

    def current_task(self, context: Context) -> Task:
        """Return the caller's current task, and record it in the trace if it is new or its request has changed."""
        task = self.shared.task_of(self.link.caller)
        context.task = task.id
        if task is not self._recorded_task:
            if self._recorded_task is None or (task.id, task.request) != (
                self._recorded_task.id,
                self._recorded_task.request,
            ):
                context.record(TaskDescribed(task=task.id, identity=task.identity, request=task.request))
            self._recorded_task = task
        return task

    def may_pass(self, subject: CallSubject, name: str, context: Context | None = None) -> bool:
        """Whether the caller could use an item: with the claims of this request, or without a `context` with any."""
        claims = None if context is None else context.claims or {}
        return self.shared.engine.policy.may_pass(self.server, subject, name, self.identity, claims)

    def may_use_template(self, template: str, context: Context) -> bool:
        return self.shared.engine.policy.may_use_template(self.server, template, self.identity, context.claims or {})

    def sanitize_message(self, message: Message) -> Message:
        """Prepare a server's message for the client: on one line, private, and masked if the policy says so."""
        engine = self.shared.engine
        if "cacheScope" in message.result:
            message = with_private_cache_scope(message)
        if engine.policy.asks_in_host:
            message = label_server_questions(message, self.server)
        return (
            without_secrets(message, engine.masker) if engine.settings.replies.mask_secrets else to_single_line(message)
        )

    def sanitize_outcome(self, outcome: Outcome) -> Outcome:
        if type(outcome) is not Replied or (reply := self.sanitize_message(outcome.message)) is outcome.message:
            return outcome
        return Replied(reply, outcome.delivery)

    def record_decision(
        self, message: Message, context: Context, decision: PolicyDecision, assessed: AssessedCall | None = None
    ) -> None:
        context.record(
            PolicyDecided(
                effect=decision.effect,
                ground=decision.ground,
                rule=decision.rule,
                reason=decision.reason,
                approval=decision.approval,
                policy=self.shared.engine.policy.version,
                method=message.method,
                name=assessed.call.name if assessed else message.tool,
                identity=self.identity,
                task=context.task,
                writes=assessed.is_write if assessed else False,
                dry_run=self.shared.mode.is_dry_run,
                claims=self.shared.engine.policy.named_claims(context.claims) if context.claims else None,
            )
        )

    def build_refusal(self, request: Message, decision: PolicyDecision) -> Replied:
        """Build the reply that refuses a request. Its reason is masked, since it may quote an argument or a server."""
        engine = self.shared.engine
        reason = engine.masker.text(decision.reason) + self.shared.edits.refusal_note
        masked = PolicyDecision("deny", decision.ground, reason, decision.rule, decision.approval)
        return Replied(
            build_refusal(request, masked, engine.policy.version, as_error=engine.settings.refusal == "error")
        )

    def refuse(
        self, request: Message, context: Context, decision: PolicyDecision, assessed: AssessedCall | None = None
    ) -> Replied:
        """Record a denial, and return the reply that refuses the request."""
        self.record_decision(request, context, decision, assessed)
        return self.build_refusal(request, decision)

    async def forward_without_rule(
        self, request: Message, context: Context, forward: Forward, outgoing: Json | None = None
    ) -> Outcome:
        """Forward a request that needs no rule, unless `outgoing`, by default its parameters, holds a secret."""
        if self.shared.engine.masker.holds_secret(outgoing or request.params):
            return self.refuse(request, context, deny(DecisionGround.SECRET, "it holds a secret"))
        return self.sanitize_outcome(await forward(request, context))

    async def send_own_request(
        self, pending: PendingMessage, method: str, params: Json, decision: PolicyDecision | None = None
    ) -> Outcome:
        """Send the proxy's own request to the server, in the protocol era that the client uses."""
        message, context, forward = pending
        if spec.is_modern(message):
            params = params | {"_meta": {key: message.meta[key] for key in _CLIENT_META_KEYS if key in message.meta}}
        name = f"toolvet-{os.urandom(6).hex()}"
        own_context = Context(
            server=self.server, session=context.session, call=name, emit=context.emit, identity=context.identity
        )
        request = Message.request(name, method, params)
        if decision:
            self.record_decision(request, own_context, decision)
        limit_s = self.timeout_s + _STARTUP_TIMEOUT_S * (self.link.initialize_reply is None)
        try:
            return await wait_for(forward(request, own_context), limit_s)
        except TimeoutError:
            return NotSent(Cause.TIMEOUT, f"no reply to {method} within {limit_s:g} s")
