"""Check and route every message from the client. Only the protocol's housekeeping passes without a rule."""

from collections.abc import Awaitable

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import (
    Context,
    Delivered,
    Delivery,
    Forward,
    Message,
    MessageKind,
    Outcome,
    Replied,
    Stage,
    as_object,
)
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.forwarding import CallForwarder
from toolvet.proxy.enforcement.list_filter import ListFilter
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.policy.call import CallSubject, PolicyDecision, deny
from toolvet.proxy.policy.messages import find_ambiguity, find_header_mismatch, to_single_line

_BAD_REQUEST = Delivery(status=400)


class ClientMessageStage:
    """The stage that refuses a client's ambiguous messages, and gives each other request to its handler."""

    def __init__(self, enforcement: SessionEnforcement, forwarder: CallForwarder, list_filter: ListFilter) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._dispatch = self._shared.mode.wrap(self._check_and_route)
        self._default_handler = forwarder.handle_call
        self._handlers: dict[str | None, Stage] = {
            **dict.fromkeys(("initialize", "server/discover"), list_filter.handle_handshake),
            **dict.fromkeys((*spec.LISTS, "tasks/list"), list_filter.handle_list),
            **dict.fromkeys(
                ("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), forwarder.handle_task_request
            ),
            **dict.fromkeys(("ping", "logging/setLevel", "resources/unsubscribe"), self._handle_without_rule),
            "completion/complete": self._handle_completion,
            "subscriptions/listen": self._handle_subscription,
        }

    def __call__(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if (config_file := self._shared.config_file) and config_file.has_changed():
            return self._reload_and_dispatch(message, context, forward)
        return self._dispatch(message, context, forward)

    async def _reload_and_dispatch(self, message: Message, context: Context, forward: Forward) -> Outcome:
        await self._shared.reload_if_edited()
        return await self._dispatch(message, context, forward)

    def _check_and_route(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if problem := find_ambiguity(message):
            return self._refuse_malformed(message, context, problem, spec.INVALID_REQUEST)
        if context.headers and message.method and (problem := find_header_mismatch(message, context.headers, None)):
            return self._refuse_malformed(message, context, problem, spec.HEADER_MISMATCH)
        message = to_single_line(message)
        if message.kind is not MessageKind.REQUEST:
            return forward(message, context)
        return self._handlers.get(message.method, self._default_handler)(message, context, forward)

    async def _refuse_malformed(self, message: Message, context: Context, problem: str, code: int) -> Outcome:
        """Refuse a malformed or ambiguous message. Each request in it gets an answer, so no client is left waiting."""
        self._enforcement.record_decision(message, context, decision := deny(DecisionGround.MESSAGE, problem))
        if code == spec.HEADER_MISMATCH:
            return Replied(message.error_reply(code, problem), _BAD_REQUEST)
        requests = [each for each in message.elements() if each.kind is MessageKind.REQUEST]
        refusals = [self._enforcement.build_refusal(request, decision).message for request in requests]
        if refusals:
            return Replied(
                Message.of([each.body for each in refusals]) if message.kind is MessageKind.BATCH else refusals[0]
            )
        if message.kind is MessageKind.INVALID:
            return Replied(
                message.error_reply(spec.PARSE_ERROR if message.body is None else code, problem), _BAD_REQUEST
            )
        return Delivered(_BAD_REQUEST)

    async def _handle_without_rule(self, request: Message, context: Context, forward: Forward) -> Outcome:
        return await self._forward_or_refuse(None, PendingMessage(request, context, forward))

    async def _handle_completion(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Allow completions only for a prompt or template that the caller could use, since they reveal names."""
        reference = as_object(request.params.get("ref"))
        subject: CallSubject = "prompt" if reference.get("type") == "ref/prompt" else "resource"
        name = str(reference.get("name" if subject == "prompt" else "uri"))
        access_denial = self._shared.engine.check_access(
            self._enforcement.server, self._enforcement.current_task(context), self._enforcement.identity
        )
        rule_denial = (
            None
            if self._enforcement.may_pass(subject, name)
            else deny(DecisionGround.DEFAULT, f"no rule allows that {subject}")
        )
        return await self._forward_or_refuse(access_denial or rule_denial, PendingMessage(request, context, forward))

    async def _handle_subscription(self, request: Message, context: Context, forward: Forward) -> Outcome:
        uris = as_object(request.params.get("notifications")).get("resourceSubscriptions") or []
        allowed = isinstance(uris, list) and all(self._enforcement.may_pass("resource", str(uri)) for uri in uris)
        denial = None if allowed else deny(DecisionGround.DEFAULT, "no rule allows one of its resources")
        return await self._forward_or_refuse(denial, PendingMessage(request, context, forward))

    async def _forward_or_refuse(self, denial: PolicyDecision | None, pending: PendingMessage) -> Outcome:
        """Forward a request, unless there is a denial or its parameters hold a secret."""
        if denial is None and self._shared.engine.masker.holds_secret(pending.message.params):
            denial = deny(DecisionGround.SECRET, "it holds a secret")
        if denial:
            return self._enforcement.refuse(pending.message, pending.context, denial)
        return self._enforcement.sanitize_outcome(await pending.forward(pending.message, pending.context))
