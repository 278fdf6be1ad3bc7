"""One client's session: a chain towards the server, and one towards the client.

Towards the server the order is: record what the client sees, policy, faults, record what the server sees. The two
records show whether a call was only attempted or really reached the server.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from toolvet.proxy.calls import Calls
from toolvet.proxy.closed import fail_closed
from toolvet.proxy.eras import ExplainEra
from toolvet.proxy.guard import Stages
from toolvet.proxy.stateless import CheckHeaders
from toolvet.proxy.upstream import Upstream
from toolvet.trace import Record, Trace
from toolvet.transport.serve import Caller
from toolvet.transport.serve.replies import failure_reply
from toolvet.wire import (
    Cause,
    Context,
    Delivered,
    Endpoint,
    Id,
    Incoming,
    Kind,
    Message,
    Outcome,
    Replied,
    Unknown,
    chain,
)

_CANCELLED = Unknown(Cause.CANCELLED, "the client cancelled it")


class ProxySession:
    """Relays one client's messages to its upstream and back. A `shared` session serves many modern clients."""

    def __init__(
        self,
        server: str,
        caller: Caller,
        client: Incoming,
        *,
        trace: Trace,
        connect: Callable[[Incoming], Awaitable[Endpoint]],
        stages: Callable[["ProxySession"], Stages],
        on_close: Callable[["ProxySession"], None],
        shared: bool,
    ) -> None:
        self.server = server
        self.caller = caller
        self.session = os.urandom(4).hex()
        self._client = client
        self._emit = trace.emit
        self._on_close = on_close
        self._shared = shared
        self._calls = Calls()
        self._open: dict[Id | None, tuple[asyncio.Task[object], Context]] = {}
        self.upstream = Upstream(partial(connect, self._from_server), trace, self._context, self._cancel, shared)
        own = stages(self)
        checks = [CheckHeaders()] if shared else []
        self._to_server = chain(
            [Record(trace, at="client"), fail_closed, *checks, *own.to_server, ExplainEra()], self.upstream.send
        )
        seen, passed_on = (Record(trace, at=party, sender="server") for party in ("server", "client"))
        self._to_client = chain([seen, fail_closed, *own.to_client, passed_on], self._deliver)

    @property
    def generation(self) -> int:
        return self.upstream.generation

    @property
    def greeting(self) -> Message | None:
        return self.upstream.greeting

    async def handle(
        self,
        message: Message,
        related: Incoming | None = None,
        headers: Mapping[str, str] | None = None,
        on_interruption: Callable[[], Awaitable[None]] | None = None,
    ) -> Outcome:
        """Pass a client's message through the chain, and return its outcome."""
        context = self._context(self._calls.name(message))
        context.headers, context.on_interruption = headers, on_interruption
        context.related = partial(self._from_server, call=context.call, related=related)
        # In a shared session, clients may use the same id, so requests cannot be cancelled by id.
        task = asyncio.current_task() if message.kind is Kind.REQUEST and not self._shared else None
        if task and self._open.setdefault(message.id, (task, context))[0] is not task:
            task = None  # The id is already in use, so a cancellation refers to the earlier request.
        try:
            outcome = await self._to_server(message, context)
        except asyncio.CancelledError:
            if task is None or context.cancellation is None or task.uncancel():
                raise
            return _CANCELLED
        finally:
            if task:
                del self._open[message.id]
        if type(outcome) is Replied:
            self._calls.follow(message, outcome.message, context.call)
        return outcome

    async def close(self) -> None:
        try:
            await self.upstream.close()
        finally:
            self._on_close(self)

    def _context(self, call: str | None = None) -> Context:
        return Context(
            server=self.server,
            session=self.session,
            call=call or self._calls.new(),
            emit=self._emit,
            identity=self.caller.identity,
            task=self.caller.task,
        )

    def _cancel(self, cancellation: Message) -> bool:
        """Cancel the open request that a notification names, and return whether the notification is dealt with.

        The cancelled request's endpoint passes the notification on unchanged. A shared session drops it.
        """
        request_id = cancellation.params.get("requestId")
        if not isinstance(request_id, Id) or request_id not in self._open:
            return self._shared
        task, context = self._open[request_id]
        if context.cancellation is None:
            context.cancellation = cancellation
            task.cancel()
        return True

    async def _from_server(self, message: Message, call: str | None = None, related: Incoming | None = None) -> Outcome:
        context = self._context(call)
        context.related = related
        outcome = await self._to_client(message, context)
        if message.kind is Kind.REQUEST and not isinstance(outcome, Replied | Delivered):
            # The server would otherwise wait for ever for a reply to its request.
            return outcome if outcome.cause is Cause.CANCELLED else Replied(failure_reply(message, outcome))
        return outcome

    async def _deliver(self, message: Message, context: Context) -> Outcome:
        return await (context.related or self._client)(message)
