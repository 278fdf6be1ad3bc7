"""A session's connection to its server, which is reopened when a process or connection ends.

When the server dies or forgets the session, the waiting calls end as not sent or unknown. The next message gets a new
endpoint, on which the handshake, the log level and the subscriptions are sent again. A call is never repeated.
"""

import asyncio
from collections.abc import Awaitable, Callable

from toolvet.client.failure import explain
from toolvet.errors import ToolvetError
from toolvet.proxy.stateless import KeepApart, supply_headers
from toolvet.trace import Connected, Notice, Record, Trace
from toolvet.wire import Cause, Context, Delivered, Endpoint, Forward, Message, NotSent, Outcome, Replied, chain

_HANDSHAKE = ("initialize", "notifications/initialized")
_STANDING = frozenset({*_HANDSHAKE, "logging/setLevel", "resources/subscribe", "resources/unsubscribe"})
_RESTORE_S = 60
# An upstream's 404 or 401 concerns the proxy's session or credentials, not the client's, so it is not passed on.
_OUR_BUSINESS = (Cause.SESSION_EXPIRED, Cause.CREDENTIALS)
_ENDED = NotSent(Cause.CLOSED, "the session has ended")


class Upstream:
    """Sends one session's messages to its server, and starts or reconnects the server when needed."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[Endpoint]],
        trace: Trace,
        new_context: Callable[[], Context],
        cancel: Callable[[Message], bool],
        shared: bool,
    ) -> None:
        self.greeting: Message | None = None
        self._connect = connect
        self._masker = trace.masker
        self._record = Record(trace, at="server")
        self._new_context = new_context
        self._cancel = cancel
        self._shared = shared
        self._endpoint: Endpoint | None = None
        self._forward: Forward
        self._opened = 0
        self._opening: asyncio.Task[NotSent | None] | None = None
        self._turn = asyncio.Lock()
        self._queued = 0
        self._standing: dict[tuple[str | None, str], Message] = {}
        self._ended = False

    @property
    def generation(self) -> int:
        return self._opened + (self._is_dead() and self._opening is None)

    def _is_dead(self) -> bool:
        return self._endpoint is None or self._endpoint.closed

    async def send(self, message: Message, context: Context) -> Outcome:
        if message.method == "notifications/cancelled" and self._cancel(message):
            return Delivered()
        if self._queued or self._opening or self._is_dead() or message.method in _STANDING:
            outcome = await self._send_in_turn(message, context)
        else:
            outcome = await self._forward(message, context)
        if type(outcome) is Replied or isinstance(outcome, Delivered):
            return outcome
        assert not isinstance(outcome, Replied)
        delivery = None if outcome.cause in _OUR_BUSINESS else outcome.delivery
        return type(outcome)(outcome.cause, self._masker.text(outcome.detail), delivery)

    async def _send_in_turn(self, message: Message, context: Context) -> Outcome:
        """Send messages in the order in which they arrived. Over HTTP, later ones wait for the handshake to finish."""
        self._queued += 1
        try:
            async with self._turn:
                if failure := await self._make_ready(restore=message.method != "initialize"):
                    return failure
                if message.method in _HANDSHAKE and self._endpoint and self._endpoint.transport != "stdio":
                    return self._note(message, await self._forward(message, context))
        finally:
            self._queued -= 1
        return self._note(message, await self._forward(message, context))

    async def _make_ready(self, restore: bool) -> NotSent | None:
        if self._ended:
            return _ENDED
        if self._opening is None and self._is_dead():
            self._opened += 1
            self._opening = asyncio.create_task(self._open(restore))
        if (opening := self._opening) is None:
            return None
        # Unlike a plain await, this does not cancel the shared start when one caller is cancelled.
        await asyncio.wait([opening])
        return _ENDED if opening.cancelled() else opening.result()

    async def _open(self, restore: bool) -> NotSent | None:
        context = self._new_context()
        try:
            if self._endpoint:
                await self._endpoint.close()
                context.record(Notice(topic="fresh_upstream", text="the server was lost, so the proxy reconnects"))
            self._use(endpoint := await self._connect())
            if not endpoint.closed:
                context.record(Connected(transport=endpoint.transport))
            if restore:
                await self._restore(endpoint)
        except ToolvetError as error:
            return NotSent(Cause.UNREACHABLE, str(error))
        finally:
            self._opening = None
        return None

    def _use(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        if endpoint.transport == "http":
            self._forward = chain([supply_headers, self._record], endpoint.send)
        else:
            self._forward = chain([self._record, KeepApart()] if self._shared else [self._record], endpoint.send)

    async def _restore(self, endpoint: Endpoint) -> None:
        agreed = self.greeting and _revision(Replied(self.greeting))
        for message in list(self._standing.values()):
            try:
                outcome = await asyncio.wait_for(self._forward(message, self._new_context()), _RESTORE_S)
            except TimeoutError:
                outcome = NotSent(Cause.TIMEOUT, f"no reply within {_RESTORE_S} s")
            if message.method == "initialize" and _revision(outcome) != agreed:
                await endpoint.close()
                why = f"it now speaks {_revision(outcome)}" if _revision(outcome) else explain(outcome)[1]
                raise ToolvetError(f"the server could not resume the session: {why}")
            self._note(message, outcome)

    def _note(self, message: Message, outcome: Outcome) -> Outcome:
        """Remember the accepted setup messages, which must be sent again to a new server."""
        accepted = isinstance(outcome, Delivered) or (isinstance(outcome, Replied) and outcome.message.error is None)
        uri = str(message.params.get("uri"))
        if message.method == "resources/unsubscribe":
            self._standing.pop(("resources/subscribe", uri), None)
        elif accepted and message.method in _STANDING:
            self._standing[message.method, uri] = message
            if message.method == "initialize" and isinstance(outcome, Replied):
                self.greeting = outcome.message
            # On stdio the client need not await one step before the next, so the replies may come in any order.
            self._standing = dict(sorted(self._standing.items(), key=lambda item: item[0][0] != "initialize"))
        return outcome

    async def stop(self) -> None:
        """Close the current endpoint. The next message opens a new one."""
        if self._endpoint:
            await self._endpoint.close()

    async def close(self) -> None:
        self._ended = True
        if opening := self._opening:
            opening.cancel()
            await asyncio.wait([opening])
        await self.stop()


def _revision(outcome: Outcome) -> object:
    return outcome.message.result.get("protocolVersion") if isinstance(outcome, Replied) else None
