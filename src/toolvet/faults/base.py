"""The base classes of all kinds of fault."""

from collections.abc import Awaitable, Callable
from random import Random
from typing import ClassVar

from msgspec import Struct

from toolvet.trace import FaultInjected
from toolvet.wire import Cause, Context, Delivery, Forward, Json, Message, NotSent, Outcome, Replied, Unknown

SILENCE = Delivery(silent=True)


class Hit(Struct, kw_only=True):
    """A request that was chosen for a fault, with the operations that a fault can apply to it."""

    kind: str
    request: Message
    context: Context
    random: Random
    covers: Callable[[str], bool]
    """Tells whether the fault applies to the tool of a given name."""
    stop_server: Callable[[], Awaitable[None]]
    next_stage: Forward
    struck: bool = False

    async def forward(self) -> Outcome:
        return await self.next_stage(self.request, self.context)

    def record(self, detail: str, tool: str | None = None) -> None:
        """Write the fault to the trace.

        Only a recorded fault counts towards `times`, so one that changes nothing does not.
        """
        self.struck = True
        self.context.record(FaultInjected(kind=self.kind, tool=tool or self.request.tool, detail=detail))

    def instead(self, detail: str, delivery: Delivery | None = None, cause: Cause = Cause.FAULT) -> NotSent:
        """Fail the request without sending it to the server."""
        self.record(detail)
        return NotSent(cause, detail, delivery)

    async def afterwards(self, detail: str, delivery: Delivery | None = None) -> Outcome:
        """Let the tool run, then discard its reply and fail the request."""
        outcome = await self.forward()
        if not isinstance(outcome, Replied):
            return outcome
        self.record(detail)
        return Unknown(Cause.FAULT, detail, delivery)


class Injection(Struct, frozen=True):
    """One kind of fault. The fields of a subclass are its options in the configuration."""

    methods: ClassVar[tuple[str, ...]] = ("tools/call",)
    needs_http: ClassVar[bool] = False
    needs_process: ClassVar[bool] = False

    async def strike(self, hit: Hit) -> Outcome:
        raise NotImplementedError


class ResultFault(Injection, frozen=True):
    """A fault that lets the tool run, and changes its result on the way back."""

    def spoil(self, result: Json, random: Random) -> str | None:
        """Change the result in place, and return a description of the change, or None if nothing changed."""
        raise NotImplementedError

    async def strike(self, hit: Hit) -> Outcome:
        outcome = await hit.forward()
        if not isinstance(outcome, Replied) or not _is_final_result(outcome.message):
            return outcome
        copy = Message.parse(outcome.message.raw)
        if (detail := self.spoil(copy.result, hit.random)) is None:
            return outcome
        hit.record(detail)
        return Replied(Message.of(copy.body), outcome.delivery)


class DeclarationFault(Injection, frozen=True):
    """A fault that changes the tool declarations in a `tools/list` reply."""

    methods: ClassVar[tuple[str, ...]] = ("tools/list",)
    detail: ClassVar[str]

    def redeclare(self, tool: Json) -> Json | None:
        """Return the changed declaration, or None to leave the tool out of the list."""
        raise NotImplementedError

    async def strike(self, hit: Hit) -> Outcome:
        outcome = await hit.forward()
        if not isinstance(outcome, Replied) or not isinstance(tools := outcome.message.result.get("tools"), list):
            return outcome
        listed = [each for tool in tools if (each := self._listed(tool, hit)) is not None]
        if not hit.struck:
            return outcome
        reply = outcome.message
        return Replied(Message.of(reply.body | {"result": reply.result | {"tools": listed}}), outcome.delivery)

    def _listed(self, tool: object, hit: Hit) -> object:
        if not isinstance(tool, dict) or not hit.covers(name := str(tool.get("name"))):
            return tool
        hit.record(self.detail, name)
        return self.redeclare(tool)


def _is_final_result(reply: Message) -> bool:
    result = reply.result
    return (
        bool(result)
        and not reply.failed
        and result.get("resultType", "complete") == "complete"
        and "task" not in result
    )
