"""The HTTP+SSE client.

One long GET carries all of the server's messages, and its first event gives the URL for POSTs.
"""

import asyncio
from collections.abc import AsyncIterator

import aiohttp

from toolvet.core.wire import Cause, Delivered, Incoming, Message, NotSent, Outcome
from toolvet.core.wire.framing import ServerSentEvent
from toolvet.servers.transport.duplex import DuplexEndpoint
from toolvet.servers.transport.http_client import (
    TRANSPORT_ERRORS,
    HttpClient,
    HttpRequestError,
    outcome_of,
    read_events,
    read_failure,
)

_CLOSE_TIMEOUT_S = 2.0


class SseEndpoint(DuplexEndpoint):
    transport = "sse"

    def __init__(self, http: HttpClient) -> None:
        super().__init__()
        self._http = http
        self._stream: aiohttp.ClientResponse | None = None
        self._cancellations: set[asyncio.Task[Outcome]] = set()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming
        try:
            self._stream = await self._http.request("GET", self._http.url, {"accept": "text/event-stream"})
            if self._stream.status != 200 or self._stream.content_type != "text/event-stream":
                raise HttpRequestError(await read_failure(self._stream))
            events = read_events(self._stream)
            self._post_url = self._http.resolve_same_origin(self._stream.url, await _read_post_url(events))
        except TRANSPORT_ERRORS as error:
            self._fail_with(error)
        else:
            self._spawn(self._listen(events))

    async def close(self) -> None:
        self._fail(Cause.CLOSED, "the connection was closed")
        try:
            if self._cancellations:
                await asyncio.wait(self._cancellations, timeout=_CLOSE_TIMEOUT_S)
        finally:
            if self._stream:
                self._stream.close()
            await self._cancel_tasks()

    async def _transmit(self, message: Message) -> Outcome:
        try:
            headers = {"content-type": "application/json"}
            async with await self._http.request("POST", self._post_url, headers, message.raw) as response:
                if response.status < 300:
                    await response.read()
                    return Delivered()
                if response.status not in (404, 410):
                    return await read_failure(response)
                self._failure = (Cause.SESSION_EXPIRED, "the session has expired on the server")
                return await read_failure(response, Cause.SESSION_EXPIRED)
        except TRANSPORT_ERRORS as error:
            return outcome_of(error)

    def _transmit_soon(self, message: Message) -> None:
        self._cancellations.add(task := self._spawn(self._transmit(message)))
        task.add_done_callback(self._cancellations.discard)

    async def _listen(self, events: AsyncIterator[ServerSentEvent]) -> None:
        try:
            async for event in events:
                if event.event == "message" and event.data:
                    await self._receive(Message.parse(event.data))
        except TRANSPORT_ERRORS as error:
            self._fail_with(error)
        self._fail(Cause.CLOSED, "the server ended its event stream")

    def _fail_with(self, error: Exception) -> None:
        outcome = outcome_of(error)
        self._fail(outcome.cause, outcome.detail)


async def _read_post_url(events: AsyncIterator[ServerSentEvent]) -> str:
    async for event in events:
        if event.event == "endpoint" and event.data:
            return event.data.decode(errors="replace").strip()
    raise HttpRequestError(NotSent(Cause.PROTOCOL, "the event stream ended without an `endpoint` event"))
