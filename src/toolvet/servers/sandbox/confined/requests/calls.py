"""Keep track of the calls that a confined server is working on, since they decide what it may send.

Nothing in a request shows which call caused it. So calls with different rights take turns, and one cannot use the
rights of another.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from toolvet.core.wire import Cause, Context, Forward, Json, Message, NotSent, Outcome, Replied, Unknown, as_object
from toolvet.servers.request_grants import GrantedOperation, RequestGrants

TURN_WAIT_S = 10.0
"""How long a call waits for earlier calls with other rights. After that they run side by side."""
AFTER_REPLY_S = 30.0
MCP_TASK_S = 3600.0

_CALL_METHODS = frozenset({"tools/call", "resources/read", "prompts/get"})
_FINAL_STATUSES = ("completed", "failed", "cancelled")


@dataclass(eq=False)
class OpenCall:
    """A call whose rights are in force, or will be when its turn comes."""

    tool: str | None
    arguments: Json
    context: Context
    granted: tuple[GrantedOperation, ...]
    answered: asyncio.Future[None] = field(default_factory=asyncio.Future)
    expires_at: float = 0.0
    """When its rights end, on the monotonic clock. It is 0 while the call waits for its turn."""
    mcp_task: object = None
    had_company: bool = False
    """Whether a call with other rights has run beside it."""
    sent_change: bool = False
    """Whether anything but a read has left for a service while it ran."""
    lost_change: bool = False
    """Whether a request of its own that was not a read was refused, or found no service."""

    @property
    def changes(self) -> frozenset[GrantedOperation]:
        return frozenset(each for each in self.granted if each.effect != "reads")


class OpenCalls:
    """The stage through which each request to one server passes."""

    def __init__(self, grants: Callable[[], RequestGrants], takes_turns: bool) -> None:
        self._grants, self._takes_turns = grants, takes_turns
        self._calls: list[OpenCall] = []

    def running(self) -> list[OpenCall]:
        """Return the calls whose rights are in force, the latest first."""
        now = monotonic()
        self._calls = [call for call in self._calls if not 0 < call.expires_at < now]
        return [call for call in reversed(self._calls) if call.expires_at]

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.method not in _CALL_METHODS:
            outcome = await forward(message, context)
            if (message.method or "").startswith("tasks/") and isinstance(outcome, Replied):
                status = "completed" if message.method == "tasks/result" else outcome.message.result.get("status")
                self.on_task_state({"taskId": message.params.get("taskId"), "status": status})
            return outcome
        call = self._open(message, context)
        try:
            await self._wait_for_turn(call)
            outcome = await forward(message, context)
        except asyncio.CancelledError:
            self._end(call, None)
            # A server that is still working could use the rights of a later call, so only a lost request settles this.
            context.changed_nothing = call.lost_change and self._changed_nothing(call)
            raise
        except BaseException:
            self._end(call, None)
            raise
        self._end(call, outcome)
        return self._settle(call, outcome)

    def on_task_state(self, state: Json) -> None:
        """End the rights of a call that went on as an MCP task, once that task is over."""
        if state.get("status") in _FINAL_STATUSES:
            self._calls = [
                call for call in self._calls if call.mcp_task is None or call.mcp_task != state.get("taskId")
            ]

    def _open(self, request: Message, context: Context) -> OpenCall:
        granted = self._grants().tools.get(request.tool or "", ())
        if context.reads_only:
            granted = tuple(each for each in granted if each.effect == "reads")
        self._calls.append(call := OpenCall(request.tool, request.arguments, context, granted))
        return call

    async def _wait_for_turn(self, call: OpenCall) -> None:
        changes = call.changes
        earlier = [each.answered for each in self._calls if not each.answered.done() and each.changes != changes]
        if earlier and self._takes_turns:
            was_sent, call.context.was_sent = call.context.was_sent, False
            await asyncio.wait(earlier, timeout=TURN_WAIT_S)
            call.context.was_sent = was_sent
        for other in self.running():
            if other.changes != changes:
                other.had_company = call.had_company = True
        call.expires_at = math.inf

    def _end(self, call: OpenCall, outcome: Outcome | None) -> None:
        call.answered.set_result(None)
        result = outcome.message.result if isinstance(outcome, Replied) else {}
        task = result if result.get("resultType") == "task" else as_object(result.get("task"))
        late = tuple(each for each in call.granted if each.after_reply)
        if call.changes and "taskId" in task and task.get("status") not in _FINAL_STATUSES:
            call.mcp_task, call.expires_at = task["taskId"], monotonic() + MCP_TASK_S
        elif late and isinstance(outcome, Replied):
            call.granted, call.expires_at = late, monotonic() + AFTER_REPLY_S
        else:
            self._calls.remove(call)

    def _settle(self, call: OpenCall, outcome: Outcome) -> Outcome:
        """Use what is known about the call's requests to say more exactly how it ended."""
        if not self._changed_nothing(call):
            return outcome
        if isinstance(outcome, Unknown) and (outcome.cause is Cause.CLOSED or call.lost_change):
            return NotSent(outcome.cause, f"{outcome.detail}\nNo request that could change its service had left.")
        if isinstance(outcome, Replied) and call.lost_change and call.changes and "content" in outcome.message.result:
            # A writer that ignores a refusal must not tell the model that it has succeeded.
            reply = outcome.message
            outcome = Replied(Message.of(reply.body | {"result": reply.result | {"isError": True}}), outcome.delivery)
        call.context.changed_nothing = isinstance(outcome, Replied) and outcome.message.failed
        return outcome

    def _changed_nothing(self, call: OpenCall) -> bool:
        grants = self._grants()
        acts_through_requests = call.tool in grants.service_only_tools and not grants.unread_hosts
        is_over = call not in self._calls
        return acts_through_requests and is_over and bool(call.changes or call.lost_change) and not call.sent_change
