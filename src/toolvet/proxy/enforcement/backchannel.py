"""Check what a server sends that answers no open request: requests, notifications, late replies and stray lines."""

from toolvet.policy.call import deny
from toolvet.policy.messages import oddity, on_one_line
from toolvet.proxy.enforcement.decide import Decider
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.proxy.enforcement.listing import Listing
from toolvet.trace.policy_events import Ground
from toolvet.wire import Context, Delivered, Forward, Kind, Message, Outcome, Replied

# A server's `tasks/` requests follow up on one that a rule allowed.
_HOUSEKEEPING = frozenset({"ping", "tasks/get", "tasks/result", "tasks/list", "tasks/cancel"})
_OF_A_TASKS_STATE = frozenset({"result", "inputRequests"})


class Backchannel:
    """The stage that applies the policy to messages that a server sends on its own."""

    def __init__(self, desk: Desk, decider: Decider, listing: Listing) -> None:
        self._desk = desk
        self._office = desk.office
        self._decider = decider
        self._listing = listing

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.method == "notifications/tools/list_changed":
            self._listing.changed()
        if problem := _unfit(message):
            self._desk.record(message, context, verdict := deny(Ground.MESSAGE, f"from the server: {problem}"))
            if not self._office.dry_run:
                return self._desk.refusal(message, verdict) if message.kind is Kind.REQUEST else Delivered()
        elif message.kind is Kind.REQUEST and message.method not in _HOUSEKEEPING:
            return await self._question(Passage(message, context, forward))
        return await forward(self._desk.fit_for_client(message), context)

    async def _question(self, passage: Passage) -> Outcome:
        """Decide a server's request, and check the client's answer for secrets."""
        request, context, forward = passage
        case = await self._decider.of_server(passage)
        if case.verdict.effect == "deny":
            return await self._desk.refuse(passage, case.verdict, case)
        self._desk.record(request, context, case.verdict, case)
        outcome = await forward(self._desk.fit_for_client(request), context)
        if not isinstance(outcome, Replied):
            return outcome
        if self._office.judge.masker.holds_secret(outcome.message.body):
            self._desk.record(request, context, verdict := deny(Ground.SECRET, "the answer holds a secret"), case)
            return outcome if self._office.dry_run else self._desk.refusal(request, verdict)
        return Replied(on_one_line(outcome.message), outcome.delivery)


def _unfit(message: Message) -> str | None:
    """Say why a server's message must not reach the client, or return None."""
    if message.kind is Kind.RESPONSE:
        return "a reply that matches no open request, and so cannot be checked"
    if (message.method or "").startswith("notifications/tasks") and not _OF_A_TASKS_STATE.isdisjoint(message.params):
        return "a task's result or questions, which are checked only when the client polls for them"
    return oddity(message)
