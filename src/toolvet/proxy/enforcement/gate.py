"""Check and route every message from the client. Only the protocol's housekeeping passes without a rule."""

from collections.abc import Awaitable

from toolvet.policy.call import Subject, Verdict, deny
from toolvet.policy.messages import contradiction, oddity, on_one_line
from toolvet.proxy.enforcement.carry import Carrier
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.proxy.enforcement.lists import Lists
from toolvet.trace.policy_events import Ground
from toolvet.wire import Context, Delivered, Delivery, Forward, Kind, Message, Outcome, Replied, Stage, as_object
from toolvet.wire import revisions as spec

_BAD_REQUEST = Delivery(status=400)


class Gate:
    """The stage that refuses a client's ambiguous messages, and gives each other request to its handler."""

    def __init__(self, desk: Desk, carrier: Carrier, lists: Lists) -> None:
        self._desk = desk
        self._office = desk.office
        self._decided = carrier.call
        self._handlers: dict[str | None, Stage] = {
            **dict.fromkeys(("initialize", "server/discover"), lists.greeting),
            **dict.fromkeys((*spec.LISTS, "tasks/list"), lists.filtered),
            **dict.fromkeys(("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), carrier.poll),
            **dict.fromkeys(("ping", "logging/setLevel", "resources/unsubscribe"), self._housekeeping),
            "completion/complete": self._completion,
            "subscriptions/listen": self._subscription,
        }

    def __call__(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if (edited := self._office.edited) and edited.has_changed():
            return self._after_reloading(message, context, forward)
        return self._dispatch(message, context, forward)

    async def _after_reloading(self, message: Message, context: Context, forward: Forward) -> Outcome:
        await self._office.keep_current()
        return await self._dispatch(message, context, forward)

    def _dispatch(self, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        if problem := oddity(message):
            return self._turn_away(Passage(message, context, forward), problem, spec.INVALID_REQUEST)
        if context.headers and message.method and (problem := contradiction(message, context.headers, None)):
            return self._turn_away(Passage(message, context, forward), problem, spec.HEADER_MISMATCH)
        message = on_one_line(message)
        if message.kind is not Kind.REQUEST:
            return forward(message, context)
        return self._handlers.get(message.method, self._decided)(message, context, forward)

    async def _turn_away(self, passage: Passage, problem: str, code: int) -> Outcome:
        """Refuse a malformed or ambiguous message. Each request in it gets an answer, so no client is left waiting."""
        message, context, forward = passage
        self._desk.record(message, context, verdict := deny(Ground.MESSAGE, problem))
        if self._office.dry_run:
            return await forward(message, context)
        if code == spec.HEADER_MISMATCH:
            return Replied(message.error_reply(code, problem), _BAD_REQUEST)
        requests = [each for each in message.elements() if each.kind is Kind.REQUEST]
        refusals = [self._desk.refusal(request, verdict).message for request in requests]
        if refusals:
            return Replied(Message.of([each.body for each in refusals]) if message.kind is Kind.BATCH else refusals[0])
        if message.kind is Kind.INVALID:
            return Replied(
                message.error_reply(spec.PARSE_ERROR if message.body is None else code, problem), _BAD_REQUEST
            )
        return Delivered(_BAD_REQUEST)

    async def _housekeeping(self, request: Message, context: Context, forward: Forward) -> Outcome:
        return await self._unless(None, Passage(request, context, forward))

    async def _completion(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Allow completions only for a prompt or template that the caller could use, since they reveal names."""
        reference = as_object(request.params.get("ref"))
        subject: Subject = "prompt" if reference.get("type") == "ref/prompt" else "resource"
        name = str(reference.get("name" if subject == "prompt" else "uri"))
        stop = self._office.judge.stop(self._desk.server, self._desk.task(context), self._desk.identity)
        hidden = None if self._desk.may_pass(subject, name) else deny(Ground.DEFAULT, f"no rule allows that {subject}")
        return await self._unless(stop or hidden, Passage(request, context, forward))

    async def _subscription(self, request: Message, context: Context, forward: Forward) -> Outcome:
        uris = as_object(request.params.get("notifications")).get("resourceSubscriptions") or []
        allowed = isinstance(uris, list) and all(self._desk.may_pass("resource", str(uri)) for uri in uris)
        refusal = None if allowed else deny(Ground.DEFAULT, "no rule allows one of its resources")
        return await self._unless(refusal, Passage(request, context, forward))

    async def _unless(self, refusal: Verdict | None, passage: Passage) -> Outcome:
        """Forward a request, unless there is a denial or its parameters hold a secret."""
        if refusal is None and self._office.judge.masker.holds_secret(passage.message.params):
            refusal = deny(Ground.SECRET, "it holds a secret")
        if refusal:
            return await self._desk.refuse(passage, refusal)
        return self._desk.tidy(await passage.forward(passage.message, passage.context))
