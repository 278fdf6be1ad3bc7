"""Filter what a client learns about a server. Whatever differs from its pin, or could never be used, is left out.

These replies are encoded afresh, so the client reads exactly what was checked.
"""

from typing import Any

from toolvet.core.trace.policy_events import Withheld
from toolvet.core.wire import Context, Forward, Json, Message, NotSent, Outcome, Replied, as_object
from toolvet.core.wire import revisions as spec
from toolvet.proxy.enforcement.list_changes import ListChangeAnnouncer
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListCache, ToolListError
from toolvet.proxy.policy.call import CallSubject

_SUBJECT_AND_NAME_KEY: dict[str, tuple[CallSubject, str]] = {
    "tools": ("tool", "name"),
    "prompts": ("prompt", "name"),
    "resources": ("resource", "uri"),
}


class ListFilter:
    """Filters the server's instructions and lists for one session."""

    def __init__(
        self, enforcement: SessionEnforcement, tool_list: ToolListCache, announcer: ListChangeAnnouncer
    ) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._tool_list = tool_list
        self._announcer = announcer

    async def handle_handshake(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Handle `initialize` or `server/discover`: refuse an unapproved server, and withhold changed instructions."""
        if denial := self._shared.engine.check_dossier_approval(self._enforcement.server):
            return self._enforcement.refuse(request, context, denial)
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied) or outcome.message.error is not None:
            return self._relay_error(request, outcome)
        self._tool_list.record_server_info(outcome.message)
        result = dict(outcome.message.result)
        if reason := self._tool_list.pins().instructions_mismatch(result.get("instructions")):
            self._shared.record_withheld(context, Withheld(what="instructions", reason=reason))
            del result["instructions"]
        if request.method == "initialize":
            result = self._announcer.advertise(result)
        return self._replace_result(request, outcome, result)

    async def handle_list(self, request: Message, context: Context, forward: Forward) -> Outcome:
        """Forward a list request, and keep only the items that this caller may use."""
        member = spec.LISTS.get(request.method or "", "tasks")
        self._announcer.record_listing(request)
        if self._shared.engine.check_dossier_approval(self._enforcement.server):
            return Replied(spec.build_reply(request, {member: []}))
        cache_key = self._tool_list.cache_key()
        outcome = await forward(request, context)
        if not isinstance(outcome, Replied) or outcome.message.error is not None:
            return self._relay_error(request, outcome)
        items: Any = outcome.message.result.get(member)
        try:
            if member == "tools":
                items = await self._tool_list.filter_page(
                    PendingMessage(request, context, forward), outcome.message, cache_key
                )
        except ToolListError as error:
            return NotSent(error.cause, str(error))
        listed = map(as_object, items if isinstance(items, list) else ())
        kept = [item for item in listed if self._is_visible(member, item, context)]
        return self._replace_result(request, outcome, outcome.message.result | {member: kept})

    def _is_visible(self, member: str, item: Json, context: Context) -> bool:
        if member == "tasks":
            owner = self._enforcement.current_task(context).id
            return self._shared.state.mcp_tasks.find(self._enforcement.server, owner, item.get("taskId")) is not None
        if member == "resourceTemplates":
            return self._enforcement.may_use_template(str(item.get("uriTemplate")), context)
        subject, key = _SUBJECT_AND_NAME_KEY[member]
        return self._enforcement.may_pass(subject, str(item.get(key)), context)

    def _replace_result(self, request: Message, outcome: Replied, result: Json) -> Outcome:
        """Reply with the filtered result, and forbid caching it, since it depends on the caller and the policy."""
        cache_hints = {"ttlMs": 0, "cacheScope": "private"} if spec.is_modern(request) else {}
        return self._enforcement.sanitize_outcome(Replied(request.reply(result | cache_hints), outcome.delivery))

    def _relay_error(self, request: Message, outcome: Outcome) -> Outcome:
        """Pass on an error without any result beside it, which would reach a lenient client unchecked."""
        if isinstance(outcome, Replied) and "result" in outcome.message.body:
            outcome = Replied(Message.of({"jsonrpc": "2.0", "id": request.id, "error": outcome.message.error}))
        return self._enforcement.sanitize_outcome(outcome)
