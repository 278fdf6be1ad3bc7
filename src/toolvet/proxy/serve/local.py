"""Serve a client that runs in the same process."""

import asyncio

from toolvet.core.wire import Cause, Context, Incoming, Message, NotSent, Outcome
from toolvet.proxy.serve.replies import DEFAULT_DELIVERY
from toolvet.proxy.serve.service import Caller, Service, ServiceSession


class LocalEndpoint:
    """An `Endpoint` that hands each message directly to a session of a `Service`."""

    transport = "local"

    def __init__(self, service: Service, server: str, caller: Caller) -> None:
        self._service = service
        self._server = server
        self._caller = caller
        self._session: ServiceSession | None = None
        self._ended = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self._ended.is_set()

    async def open(self, incoming: Incoming) -> None:
        self._session = self._service.open_session(self._server, self._caller, incoming)

    async def send(self, message: Message, context: Context) -> Outcome:
        if self._session is None or self.closed:
            return NotSent(Cause.CLOSED, "the connection to the proxy is closed")
        outcome = await self._session.handle(message, context.related)
        delivery = outcome.delivery or DEFAULT_DELIVERY
        if delivery.disconnect:
            await self.close()
        elif delivery.silent:
            await self._ended.wait()
        elif delivery.drip_s:
            await asyncio.sleep(delivery.drip_s)
        return outcome

    async def close(self) -> None:
        self._ended.set()
        if self._session:
            await self._session.close()
