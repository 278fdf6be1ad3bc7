"""Filter what a client learns about a server. Whatever differs from its pin, or could never be used, is left out.

These replies are encoded afresh, so the client reads exactly what was checked.
"""

from typing import Any

from toolvet.policy.call import Subject
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.proxy.enforcement.listing import Listing, ListingError
from toolvet.trace.policy_events import Withheld
from toolvet.wire import Context, Forward, Json, Message, NotSent, Outcome, Replied, as_object
from toolvet.wire import revisions as spec

_ITEMS: dict[str, tuple[Subject, str]] = {
    "tools": ("tool", "name"),
    "prompts": ("prompt", "name"),
    "resources": ("resource", "uri"),
    "resourceTemplates": ("resource", "uriTemplate"),
}


class Lists:
    """Filters the server's instructions and lists for one session."""

    def __init__(self, desk: Desk, listing: Listing) -> None:
        self._desk = desk
        self._office = desk.office
        self._listing = listing

    async def greeting(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Handle `initialize` or `server/discover`: refuse an unapproved server, and withhold changed instructions."""
        if unapproved := self._office.judge.unapproved(self._desk.server):
            return await self._desk.refuse(Passage(request, context, forward), unapproved)
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied) or outcome.message.error is not None:
            return self._as_error(request, outcome)
        self._listing.greeted(outcome.message)
        result = dict(outcome.message.result)
        if reason := self._listing.pins().objection_to_instructions(result.get("instructions")):
            self._office.withheld(context, Withheld(what="instructions", reason=reason))
            del result["instructions"]
        return self._with_result(request, outcome, result)

    async def filtered(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Forward a list request, and keep only the items that this caller may use."""
        member = spec.LISTS.get(request.method or "", "tasks")
        if self._office.judge.unapproved(self._desk.server) and not self._office.dry_run:
            return Replied(spec.own_reply(request, {member: []}))
        asked_at = self._listing.moment()
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied) or outcome.message.error is not None:
            return self._as_error(request, outcome)
        items: Any = outcome.message.result.get(member)
        try:
            if member == "tools":
                items = await self._listing.passing(Passage(request, context, forward), outcome.message, asked_at)
        except ListingError as error:
            return outcome if self._office.dry_run else NotSent(error.cause, str(error))
        listed = map(as_object, items if isinstance(items, list) else ())
        kept = [item for item in listed if self._shows(member, item, context)]
        return self._with_result(request, outcome, outcome.message.result | {member: kept})

    def _shows(self, member: str, item: Json, context: Context) -> bool:
        if member == "tasks":
            owner = self._desk.task(context).id
            return self._office.unfinished.task(self._desk.server, owner, item.get("taskId")) is not None
        subject, key = _ITEMS[member]
        return self._desk.may_pass(subject, str(item.get(key)))

    def _with_result(self, request: Message, outcome: Replied, result: Json) -> Outcome:
        """Reply with the filtered result, and forbid caching it, since it depends on the caller and the policy."""
        if self._office.dry_run:
            return outcome
        hints = {"ttlMs": 0, "cacheScope": "private"} if spec.is_modern(request) else {}
        return self._desk.tidy(Replied(request.reply(result | hints), outcome.delivery))

    def _as_error(self, request: Message, outcome: Outcome) -> Outcome:
        """Pass on an error without any result beside it, which would reach a lenient client unchecked."""
        if isinstance(outcome, Replied) and "result" in outcome.message.body:
            outcome = Replied(Message.of({"jsonrpc": "2.0", "id": request.id, "error": outcome.message.error}))
        return self._desk.tidy(outcome)
