"""A session's connection to its server, which is reopened when a process or connection ends.

When the server dies or forgets the session, the waiting calls end as not sent or unknown. The next message gets a new
endpoint, on which the handshake, the log level and the subscriptions are sent again. A call is never repeated.
"""

import asyncio
from collections.abc import Awaitable, Callable

from toolvet.core.errors import ToolvetError
from toolvet.core.timeouts import wait_for
from toolvet.core.trace import Connected, Notice, RecordStage, Trace
from toolvet.core.wire import Cause, Context, Delivered, Endpoint, Forward, Message, NotSent, Outcome, Replied, chain
from toolvet.proxy.stateless import RemapIds, supply_headers
from toolvet.servers.client.failure import explain_failure

_HANDSHAKE_METHODS = ("initialize", "notifications/initialized")
_SETUP_METHODS = frozenset({*_HANDSHAKE_METHODS, "logging/setLevel", "resources/subscribe", "resources/unsubscribe"})
_RESTORE_TIMEOUT_S = 60
# An upstream's 404 or 401 concerns the proxy's session or credentials, not the client's, so it is not passed on.
_PROXY_ONLY_CAUSES = (Cause.SESSION_EXPIRED, Cause.CREDENTIALS)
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
        self.initialize_reply: Message | None = None
        self._connect = connect
        self._masker = trace.masker
        self._record = RecordStage(trace, at="server")
        self._new_context = new_context
        self._cancel = cancel
        self._shared = shared
        self._endpoint: Endpoint | None = None
        self._forward: Forward
        self._open_count = 0
        self._opening: asyncio.Task[NotSent | None] | None = None
        self._order_lock = asyncio.Lock()
        self._queued = 0
        self._setup_messages: dict[tuple[str | None, str], Message] = {}
        self._ended = False

    @property
    def generation(self) -> int:
        return self._open_count + (self._is_disconnected() and self._opening is None)

    def _is_disconnected(self) -> bool:
        return self._endpoint is None or self._endpoint.closed

    async def send(self, message: Message, context: Context) -> Outcome:
        if message.method == "notifications/cancelled" and self._cancel(message):
            return Delivered()
        if self._queued or self._opening or self._is_disconnected() or message.method in _SETUP_METHODS:
            outcome = await self._send_in_order(message, context)
        else:
            outcome = await self._forward(message, context)
        if type(outcome) is Replied or isinstance(outcome, Delivered):
            return outcome
        assert not isinstance(outcome, Replied)
        delivery = None if outcome.cause in _PROXY_ONLY_CAUSES else outcome.delivery
        return type(outcome)(outcome.cause, self._masker.text(outcome.detail), delivery)

    async def _send_in_order(self, message: Message, context: Context) -> Outcome:
        """Send messages in the order in which they arrived. Over HTTP, later ones wait for the handshake to finish."""
        self._queued += 1
        try:
            async with self._order_lock:
                if failure := await self._ensure_connected(restore=message.method != "initialize"):
                    return failure
                if message.method in _HANDSHAKE_METHODS and self._endpoint and self._endpoint.transport != "stdio":
                    return self._remember_setup(message, await self._forward(message, context))
        finally:
            self._queued -= 1
        return self._remember_setup(message, await self._forward(message, context))

    async def _ensure_connected(self, restore: bool) -> NotSent | None:
        if self._ended:
            return _ENDED
        if self._opening is None and self._is_disconnected():
            self._open_count += 1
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
            self._set_endpoint(endpoint := await self._connect())
            if not endpoint.closed:
                context.record(Connected(transport=endpoint.transport))
            if restore:
                await self._restore(endpoint)
        except ToolvetError as error:
            return NotSent(Cause.UNREACHABLE, str(error))
        finally:
            self._opening = None
        return None

    def _set_endpoint(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        if endpoint.transport == "http":
            self._forward = chain([supply_headers, self._record], endpoint.send)
        else:
            self._forward = chain([self._record, RemapIds()] if self._shared else [self._record], endpoint.send)

    async def _restore(self, endpoint: Endpoint) -> None:
        revision = self.initialize_reply and _revision(Replied(self.initialize_reply))
        for message in list(self._setup_messages.values()):
            try:
                outcome = await wait_for(self._forward(message, self._new_context()), _RESTORE_TIMEOUT_S)
            except TimeoutError:
                outcome = NotSent(Cause.TIMEOUT, f"no reply within {_RESTORE_TIMEOUT_S} s")
            if message.method == "initialize" and _revision(outcome) != revision:
                await endpoint.close()
                reason = f"it now speaks {_revision(outcome)}" if _revision(outcome) else explain_failure(outcome)[1]
                raise ToolvetError(f"the server could not resume the session: {reason}")
            self._remember_setup(message, outcome)

    def _remember_setup(self, message: Message, outcome: Outcome) -> Outcome:
        """Remember the accepted setup messages, which must be sent again to a new server."""
        accepted = isinstance(outcome, Delivered) or (isinstance(outcome, Replied) and outcome.message.error is None)
        uri = str(message.params.get("uri"))
        if message.method == "resources/unsubscribe":
            self._setup_messages.pop(("resources/subscribe", uri), None)
        elif accepted and message.method in _SETUP_METHODS:
            self._setup_messages[message.method, uri] = message
            if message.method == "initialize" and isinstance(outcome, Replied):
                self.initialize_reply = outcome.message
            # On stdio the client need not await one step before the next, so the replies may come in any order.
            self._setup_messages = dict(
                sorted(self._setup_messages.items(), key=lambda item: item[0][0] != "initialize")
            )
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
