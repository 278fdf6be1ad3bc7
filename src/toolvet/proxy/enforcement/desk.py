"""The part of enforcement that belongs to one client session."""

import asyncio
import os
from typing import NamedTuple

from toolvet.config import Server
from toolvet.policy.call import LOCAL, Subject, Verdict
from toolvet.policy.case import Case
from toolvet.policy.messages import on_one_line
from toolvet.policy.refusal import refusal
from toolvet.policy.replies import without_secrets
from toolvet.policy.state.tasks import Task
from toolvet.proxy.enforcement.office import Office
from toolvet.proxy.guard import Link
from toolvet.trace.policy_events import Decided, TaskSeen
from toolvet.wire import Cause, Context, Forward, Json, Message, NotSent, Outcome, Replied
from toolvet.wire import revisions as spec

_START_S = 60
_OF_A_MODERN_CLIENT = (spec.META_VERSION, spec.META_CAPABILITIES, spec.META_CLIENT)


class Passage(NamedTuple):
    """A message that has yet to be forwarded, with its context and the next stage."""

    message: Message
    context: Context
    forward: Forward


class Desk:
    """Knows one session's server and caller, records its decisions and builds its refusals."""

    def __init__(self, office: Office, link: Link) -> None:
        self.office = office
        self.link = link
        self.server = link.server
        self.identity = link.caller.identity or LOCAL
        self.timeout_s = office.config.servers.get(link.server, Server()).timeout_s
        self._announced: Task | None = None

    def task(self, context: Context) -> Task:
        """Return the caller's current task, and record it in the trace if it is new or its request has changed."""
        task = self.office.task_of(self.link.caller)
        context.task = task.id
        if task is not self._announced:
            if self._announced is None or (task.id, task.request) != (self._announced.id, self._announced.request):
                context.record(TaskSeen(task=task.id, identity=task.identity, request=task.request))
            self._announced = task
        return task

    def may_pass(self, subject: Subject, name: str) -> bool:
        return self.office.judge.rulebook.plan(self.server, subject, name, self.identity).clauses.may_pass

    def fit_for_client(self, message: Message) -> Message:
        """Prepare a server's message for the client: keep it on one line, and mask secrets if the policy says so."""
        judge = self.office.judge
        if self.office.dry_run:
            return message
        return without_secrets(message, judge.masker) if judge.policy.replies.mask_secrets else on_one_line(message)

    def tidy(self, outcome: Outcome) -> Outcome:
        if type(outcome) is not Replied or (reply := self.fit_for_client(outcome.message)) is outcome.message:
            return outcome
        return Replied(reply, outcome.delivery)

    def record(self, message: Message, context: Context, verdict: Verdict, case: Case | None = None) -> None:
        context.record(
            Decided(
                effect=verdict.effect,
                ground=verdict.ground,
                rule=verdict.rule,
                reason=verdict.reason,
                approval=verdict.approval,
                policy=self.office.judge.rulebook.version,
                method=message.method,
                name=case.call.name if case else message.tool,
                identity=self.identity,
                task=context.task,
                writes=case.writes if case else False,
                dry_run=self.office.dry_run,
            )
        )

    def refusal(self, request: Message, verdict: Verdict) -> Replied:
        """Build the reply that refuses a request. Its reason is masked, since it may quote an argument or a server."""
        judge = self.office.judge
        told = Verdict("deny", verdict.ground, judge.masker.text(verdict.reason), verdict.rule, verdict.approval)
        return Replied(refusal(request, told, judge.rulebook.version, as_error=judge.policy.refusal == "error"))

    async def refuse(self, passage: Passage, verdict: Verdict, case: Case | None = None) -> Outcome:
        """Record a denial and refuse the message. A dry run forwards the message instead."""
        message, context, forward = passage
        self.record(message, context, verdict, case)
        return await forward(message, context) if self.office.dry_run else self.refusal(message, verdict)

    async def ask_server(self, passage: Passage, method: str, params: Json, verdict: Verdict | None = None) -> Outcome:
        """Send the proxy's own request to the server, in the protocol era that the client uses."""
        message, context, forward = passage
        if spec.is_modern(message):
            params = params | {"_meta": {key: message.meta[key] for key in _OF_A_MODERN_CLIENT if key in message.meta}}
        name = f"toolvet-{os.urandom(6).hex()}"
        own = Context(
            server=self.server, session=context.session, call=name, emit=context.emit, identity=context.identity
        )
        request = Message.request(name, method, params)
        if verdict:
            self.record(request, own, verdict)
        limit_s = self.timeout_s + _START_S * (self.link.greeting is None)
        try:
            return await asyncio.wait_for(forward(request, own), limit_s)
        except TimeoutError:
            return NotSent(Cause.TIMEOUT, f"no reply to {method} within {limit_s:g} s")
