"""One client's session: a chain towards the server, and one towards the client.

Towards the server the order is: record what the client sees, policy, faults, record what the server sees. The two
records show whether a call was only attempted or really reached the server.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial

from toolvet.core.trace import RecordStage, Trace
from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Endpoint,
    Id,
    Incoming,
    Json,
    Message,
    MessageKind,
    Outcome,
    Replied,
    Unknown,
    as_object,
    chain,
)
from toolvet.proxy.call_ids import CallIds
from toolvet.proxy.eras import ExplainEraMismatch
from toolvet.proxy.fail_closed import fail_closed
from toolvet.proxy.guard import Stages
from toolvet.proxy.serve import Caller
from toolvet.proxy.serve.replies import failure_reply
from toolvet.proxy.stateless import CheckHeaders
from toolvet.proxy.upstream import Upstream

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
        self.client_capabilities: Json = {}
        self._claims: Json | None = None
        """The claims of the latest request. They also apply to what the server asks on its own."""
        self._client = client
        self._emit = trace.emit
        self._on_close = on_close
        self._shared = shared
        self._call_ids = CallIds()
        self._background: set[asyncio.Task[object]] = set()
        self._open_requests: dict[Id | None, tuple[asyncio.Task[object], Context]] = {}
        self.upstream = Upstream(partial(connect, self._from_server), trace, self._new_context, self._cancel, shared)
        session_stages = stages(self)
        checks = [CheckHeaders()] if shared else []
        self._to_server = chain(
            [RecordStage(trace, at="client"), fail_closed, *checks, *session_stages.to_server, ExplainEraMismatch()],
            self.upstream.send,
        )
        record_at_server, record_at_client = (
            RecordStage(trace, at=party, sender="server") for party in ("server", "client")
        )
        self._to_client = chain(
            [record_at_server, fail_closed, *session_stages.to_client, record_at_client], self._deliver
        )
        self._from_proxy = chain([fail_closed, record_at_client], self._deliver)

    @property
    def generation(self) -> int:
        return self.upstream.generation

    @property
    def initialize_reply(self) -> Message | None:
        return self.upstream.initialize_reply

    async def handle(
        self,
        message: Message,
        related: Incoming | None = None,
        headers: Mapping[str, str] | None = None,
        on_interruption: Callable[[], Awaitable[None]] | None = None,
        claims: Json | None = None,
    ) -> Outcome:
        """Pass a client's message through the chain, and return its outcome."""
        self._claims = claims
        if message.method == "initialize":
            self.client_capabilities = as_object(message.params.get("capabilities"))
        context = self._new_context(self._call_ids.assign(message))
        context.headers, context.on_interruption, context.to_caller = headers, on_interruption, related
        context.related = partial(self._from_server, call=context.call, related=related)
        # In a shared session, clients may use the same id, so requests cannot be cancelled by id.
        task = asyncio.current_task() if message.kind is MessageKind.REQUEST and not self._shared else None
        if task and self._open_requests.setdefault(message.id, (task, context))[0] is not task:
            task = None  # The id is already in use, so a cancellation refers to the earlier request.
        try:
            outcome = await self._to_server(message, context)
        except asyncio.CancelledError:
            if task is None or context.cancellation is None or task.uncancel():
                raise
            return _CANCELLED
        finally:
            if task:
                del self._open_requests[message.id]
        if type(outcome) is Replied:
            self._call_ids.track_reply(message, outcome.message, context.call)
        return outcome

    async def stop_server(self) -> None:
        await self.upstream.stop()

    async def send_to_client(self, message: Message, about: Context | None = None) -> Outcome:
        context = self._new_context(about.call if about else None)
        context.related = about.to_caller if about else None
        return await self._from_proxy(message, context)

    def run_until_closed(self, work: Coroutine[None, None, object]) -> asyncio.Task[object]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        return task

    async def close(self) -> None:
        try:
            for task in self._background:
                task.cancel()
            await self.upstream.close()
        finally:
            self._on_close(self)

    def _new_context(self, call: str | None = None) -> Context:
        return Context(
            server=self.server,
            session=self.session,
            call=call or self._call_ids.new(),
            emit=self._emit,
            identity=self.caller.identity,
            task=self.caller.task,
            claims=self._claims,
        )

    def _cancel(self, cancellation: Message) -> bool:
        """Cancel the open request that a notification names, and return whether the notification is dealt with.

        The cancelled request's endpoint passes the notification on unchanged. A shared session drops it.
        """
        request_id = cancellation.params.get("requestId")
        if not isinstance(request_id, Id) or request_id not in self._open_requests:
            return self._shared
        task, context = self._open_requests[request_id]
        if context.cancellation is None:
            context.cancellation = cancellation
            task.cancel()
        return True

    async def _from_server(self, message: Message, call: str | None = None, related: Incoming | None = None) -> Outcome:
        context = self._new_context(call)
        context.related = related
        outcome = await self._to_client(message, context)
        if message.kind is MessageKind.REQUEST and not isinstance(outcome, Replied | Delivered):
            # The server would otherwise wait for ever for a reply to its request.
            return outcome if outcome.cause is Cause.CANCELLED else Replied(failure_reply(message, outcome))
        return outcome

    async def _deliver(self, message: Message, context: Context) -> Outcome:
        return await (context.related or self._client)(message)
