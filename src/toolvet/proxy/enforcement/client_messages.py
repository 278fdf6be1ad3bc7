"""Check and route every message from the client. Only the protocol's housekeeping passes without a rule."""

from collections.abc import Awaitable, Mapping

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
)
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.capabilities import CapabilityFilter
from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement
from toolvet.proxy.policy.call import deny
from toolvet.proxy.policy.host_question import is_question_id, offers_forms
from toolvet.proxy.policy.messages import find_ambiguity, find_header_mismatch, to_single_line

_BAD_REQUEST = Delivery(status=400)
_LEGACY_ONLY_METHODS = frozenset({"resources/subscribe", "tasks/result"})


class ClientMessageStage:
    """The stage that refuses a client's ambiguous messages, and gives each other request to its handler."""

    def __init__(self, enforcement: SessionEnforcement, handlers: Mapping[str | None, Stage], default: Stage) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._capabilities = CapabilityFilter(enforcement)
        self._handlers = handlers
        self._default_handler = default

    def __call__(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if (config_file := self._shared.config_file) and config_file.has_changed():
            return self._reload_and_dispatch(message, context, forward)
        return self._dispatch(message, context, forward)

    async def _reload_and_dispatch(self, message: Message, context: Context, forward: Forward) -> Outcome:
        await self._shared.reload_if_edited()
        return await self._dispatch(message, context, forward)

    def _dispatch(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if message.method in _LEGACY_ONLY_METHODS and message.kind is MessageKind.REQUEST and spec.is_modern(message):
            return self._refuse_removed_method(message, context)
        if problem := find_ambiguity(message):
            return self._refuse_malformed(message, context, problem, spec.INVALID_REQUEST)
        if context.headers and message.method and (problem := find_header_mismatch(message, context.headers, None)):
            return self._refuse_malformed(message, context, problem, spec.HEADER_MISMATCH)
        message = to_single_line(message)
        if message.kind is not MessageKind.REQUEST:
            return _drop() if is_question_id(message.id) else forward(message, context)
        if "_meta" in message.params or message.method == "initialize":
            if self._shared.engine.policy.asks_in_host and spec.is_modern(message):
                context.offers_forms = context.offers_forms or offers_forms(message.meta.get(spec.META_CAPABILITIES))
            message = self._capabilities.apply(message)
        return self._handlers.get(message.method, self._default_handler)(message, context, forward)

    async def _refuse_removed_method(self, request: Message, context: Context) -> Outcome:
        """Answer as the server must. The request is not passed on, since a lenient server might carry it out."""
        problem = f"Method not found: the modern revisions have no {request.method}"
        self._enforcement.record_decision(request, context, deny(DecisionGround.MESSAGE, problem))
        return Replied(request.error_reply(spec.METHOD_NOT_FOUND, problem))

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


async def _drop() -> Outcome:
    """Keep the server from getting a late answer to a question of ours."""
    return Delivered()
