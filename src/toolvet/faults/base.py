"""What a kind of fault is made from. Its fields are its options in the configuration."""

from collections.abc import Awaitable, Callable
from random import Random
from typing import ClassVar

from msgspec import Struct

from toolvet.trace import FaultInjected
from toolvet.wire import Cause, Context, Delivery, Forward, Json, Message, NotSent, Outcome, Replied, Unknown

SILENCE = Delivery(silent=True)


class Hit(Struct, kw_only=True):
    """A request that a fault was drawn for."""

    kind: str
    request: Message
    context: Context
    random: Random
    covers: Callable[[str], bool]
    """Whether the fault is meant for the tool of this name."""
    stop_server: Callable[[], Awaitable[None]]
    next_stage: Forward
    struck: bool = False

    async def forward(self) -> Outcome:
        return await self.next_stage(self.request, self.context)

    def record(self, detail: str, tool: str | None = None) -> None:
        """A hit counts only once it is recorded. A fault that finds nothing to spoil records nothing."""
        self.struck = True
        self.context.record(FaultInjected(kind=self.kind, tool=tool or self.request.tool, detail=detail))

    def instead(self, detail: str, delivery: Delivery | None = None, cause: Cause = Cause.FAULT) -> NotSent:
        """Strike in place of the call."""
        self.record(detail)
        return NotSent(cause, detail, delivery)

    async def afterwards(self, detail: str, delivery: Delivery | None = None) -> Outcome:
        """Let the tool run, and strike in place of its reply."""
        outcome = await self.forward()
        if not isinstance(outcome, Replied):
            return outcome
        self.record(detail)
        return Unknown(Cause.FAULT, detail, delivery)


class Injection(Struct, frozen=True):
    methods: ClassVar[tuple[str, ...]] = ("tools/call",)
    needs_http: ClassVar[bool] = False
    needs_process: ClassVar[bool] = False

    async def strike(self, hit: Hit) -> Outcome:
        raise NotImplementedError


class ResultFault(Injection, frozen=True):
    """The tool runs, and its result is changed on the way back."""

    def spoil(self, result: Json, random: Random) -> str | None:
        """Change the result in place, and say how. None if there was nothing to change."""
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
    """Tools are listed otherwise than the server declared them."""

    methods: ClassVar[tuple[str, ...]] = ("tools/list",)
    detail: ClassVar[str]

    def redeclare(self, tool: Json) -> Json | None:
        """None leaves the tool out."""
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
