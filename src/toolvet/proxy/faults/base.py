"""The base classes of all kinds of fault."""

from collections.abc import Awaitable, Callable
from random import Random
from typing import ClassVar

from msgspec import Struct

from toolvet.core.trace import FaultInjected
from toolvet.core.wire import Cause, Context, Delivery, Forward, Json, Message, NotSent, Outcome, Replied, Unknown

NO_REPLY = Delivery(silent=True)


class ChosenRequest(Struct, kw_only=True):
    """A request that was chosen for a fault, with the operations that a fault can apply to it."""

    kind: str
    request: Message
    context: Context
    random: Random
    applies_to: Callable[[str], bool]
    """Tells whether the fault applies to the tool of a given name."""
    stop_server: Callable[[], Awaitable[None]]
    next_stage: Forward
    injected: bool = False

    async def forward(self) -> Outcome:
        return await self.next_stage(self.request, self.context)

    def record(self, detail: str, tool: str | None = None) -> None:
        """Write the fault to the trace.

        Only a recorded fault counts towards `times`, so one that changes nothing does not.
        """
        self.injected = True
        self.context.record(FaultInjected(kind=self.kind, tool=tool or self.request.tool, detail=detail))

    def fail_before(self, detail: str, delivery: Delivery | None = None, cause: Cause = Cause.FAULT) -> NotSent:
        """Fail the request without sending it to the server."""
        self.record(detail)
        return NotSent(cause, detail, delivery)

    async def fail_after(self, detail: str, delivery: Delivery | None = None) -> Outcome:
        """Let the tool run, then discard its reply and fail the request."""
        outcome = await self.forward()
        if not isinstance(outcome, Replied):
            return outcome
        self.record(detail)
        return Unknown(Cause.FAULT, detail, delivery)


class FaultKind(Struct, frozen=True):
    """One kind of fault. The fields of a subclass are its options in the configuration."""

    methods: ClassVar[tuple[str, ...]] = ("tools/call",)
    needs_http: ClassVar[bool] = False
    needs_process: ClassVar[bool] = False

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        raise NotImplementedError


class ResultFault(FaultKind, frozen=True):
    """A fault that lets the tool run, and changes its result on the way back."""

    def change_result(self, result: Json, random: Random) -> str | None:
        """Change the result in place, and return a description of the change, or None if nothing changed."""
        raise NotImplementedError

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        outcome = await chosen.forward()
        if not isinstance(outcome, Replied) or not _is_final_result(outcome.message):
            return outcome
        copy = Message.parse(outcome.message.raw)
        if (detail := self.change_result(copy.result, chosen.random)) is None:
            return outcome
        chosen.record(detail)
        return Replied(Message.of(copy.body), outcome.delivery)


class DeclarationFault(FaultKind, frozen=True):
    """A fault that changes the tool declarations in a `tools/list` reply."""

    methods: ClassVar[tuple[str, ...]] = ("tools/list",)
    detail: ClassVar[str]

    def change_declaration(self, tool: Json) -> Json | None:
        """Return the changed declaration, or None to leave the tool out of the list."""
        raise NotImplementedError

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        outcome = await chosen.forward()
        if not isinstance(outcome, Replied) or not isinstance(tools := outcome.message.result.get("tools"), list):
            return outcome
        listed = [each for tool in tools if (each := self._apply_to_tool(tool, chosen)) is not None]
        if not chosen.injected:
            return outcome
        reply = outcome.message
        return Replied(Message.of(reply.body | {"result": reply.result | {"tools": listed}}), outcome.delivery)

    def _apply_to_tool(self, tool: object, chosen: ChosenRequest) -> object:
        if not isinstance(tool, dict) or not chosen.applies_to(name := str(tool.get("name"))):
            return tool
        chosen.record(self.detail, name)
        return self.change_declaration(tool)


def _is_final_result(reply: Message) -> bool:
    result = reply.result
    return (
        bool(result)
        and not reply.failed
        and result.get("resultType", "complete") == "complete"
        and "task" not in result
    )
