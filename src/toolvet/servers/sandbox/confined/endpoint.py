"""The connection to a confined server. It tells the caller what was refused, and ends when protection is lost."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import structs

from toolvet.core.text import one_line
from toolvet.core.trace import Notice
from toolvet.core.wire import Context, Delivered, Endpoint, Incoming, Message, MessageKind, Outcome, Replied
from toolvet.servers.sandbox.confined.launcher import ConfinedLauncher
from toolvet.servers.sandbox.confined.refusal import Refusal

_FINISH_CALLS_S = 30
_MAX_REFUSALS_IN_A_REPLY = 5


class ConfinedEndpoint:
    """Wraps the endpoint of a server that `launcher` starts."""

    def __init__(self, inner: Endpoint, launcher: ConfinedLauncher) -> None:
        self._inner, self._launcher = inner, launcher
        self._opened_at = time.monotonic()
        self._has_replied = False
        self._is_unprotected = False
        self._context: Context | None = None

    @property
    def transport(self) -> str:
        return self._inner.transport

    @property
    def closed(self) -> bool:
        """Whether the next call needs a new process. It does once a protected file has been replaced."""
        if not (self._inner.closed or self._is_unprotected) and (path := self._launcher.find_unprotected()):
            self._is_unprotected = True
            if self._context:
                text = f"{one_line(str(path))} is new or has changed, so the server starts afresh with the right access"
                self._context.record(Notice(topic="protection_renewed", text=text))
        return self._inner.closed or self._is_unprotected

    async def open(self, incoming: Incoming) -> None:
        async def watch_tasks(message: Message) -> Outcome:
            if self._launcher.gate and (message.method or "").startswith("notifications/tasks"):
                self._launcher.gate.calls.on_task_state(message.params)
            return await incoming(message)

        await self._inner.open(watch_tasks)

    async def close(self) -> None:
        """Close the connection. If it is only to be renewed, let the calls that are under way finish first."""
        try:
            if self._is_unprotected and self._launcher.calls_in_flight:
                await asyncio.wait(self._launcher.calls_in_flight, timeout=_FINISH_CALLS_S)
        finally:
            await self._inner.close()

    async def send(self, message: Message, context: Context) -> Outcome:
        if message.kind is not MessageKind.REQUEST or message.method == "subscriptions/listen":
            return await self._inner.send(message, context)
        if gate := self._launcher.gate:
            return await gate.calls(message, context, self._send_request)
        return await self._send_request(message, context)

    async def _send_request(self, message: Message, context: Context) -> Outcome:
        launcher, started, self._context = self._launcher, time.monotonic(), context
        launcher.synchronise_files()
        launcher.calls_in_flight.add(finished := asyncio.get_running_loop().create_future())
        try:
            outcome = await self._inner.send(message, context)
        finally:
            launcher.calls_in_flight.discard(finished)
            finished.set_result(None)
        launcher.synchronise_files()
        if isinstance(outcome, Replied):
            # What the server was refused while it started is not about its first call, unless it died of it.
            was_starting, self._has_replied = not self._has_replied, True
            refusals = [] if was_starting and not outcome.message.failed else launcher.refusals_since(started)
            if outcome.message.failed and not refusals and message.method == "tools/call":
                refusals = launcher.refuse_unseen_paths(message.params.get("arguments"))
            return Replied(add_refusals(outcome.message, refusals), outcome.delivery) if refusals else outcome
        refusals = launcher.refusals_since(started if self._has_replied else self._opened_at)
        if isinstance(outcome, Delivered) or not refusals:
            return outcome
        return structs.replace(outcome, detail=f"{outcome.detail}\n{_describe(refusals)}")


def add_refusals(reply: Message, refusals: Sequence[Refusal]) -> Message:
    """Return the reply with the refusals added to its error or its content. Some refusals make it a failure."""
    if (error := reply.error) is not None:
        return Message.of(reply.body | {"error": error | {"message": f"{error.get('message')}\n{_describe(refusals)}"}})
    if not isinstance(content := reply.result.get("content"), list):
        return reply
    result = reply.result | {"content": [*content, {"type": "text", "text": _describe(refusals)}]}
    failure = {"isError": True} if any(refusal.fails_call for refusal in refusals) else {}
    return Message.of(reply.body | {"result": result | failure})


def _describe(refusals: Sequence[Refusal]) -> str:
    """Describe the refusals that fail the call and the latest others, which are the likeliest cause of a failure."""
    shown = sorted(refusals, key=lambda refusal: refusal.fails_call)[-_MAX_REFUSALS_IN_A_REPLY:]
    more = [f"toolvet refused {len(refusals) - len(shown)} more, which its trace lists."] * (len(refusals) > len(shown))
    return "\n".join([*(f"toolvet {refusal}" for refusal in shown), *more])
