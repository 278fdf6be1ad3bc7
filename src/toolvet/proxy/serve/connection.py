"""Write the response to one HTTP request, choosing between a plain body and an event stream as late as possible.

Most calls end in a single write, with the status that the outcome asks for. The response becomes an event stream only
when a message must be sent before the reply.
"""

import asyncio
from collections.abc import Callable, Mapping

from aiohttp import web

from toolvet.core.wire import Delivered, Delivery, Json, Message, MessageKind, NotSent, Outcome, Unknown
from toolvet.core.wire.framing import ServerSentEvent
from toolvet.proxy.serve.replies import DEFAULT_DELIVERY, drip, failure_reply, reply_for

JSON_TYPE = "application/json"
EVENT_STREAM_TYPE = "text/event-stream"
_NO_BUFFERING_HEADERS = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
_KEEP_ALIVE = ServerSentEvent(comment="keep-alive").encode()


def as_event(message: Message) -> bytes:
    return ServerSentEvent(message.raw).encode()


class HttpConnection:
    """One HTTP request of a client, and the response that is being written to it."""

    def __init__(self, request: web.Request, claims: Json | None = None) -> None:
        self.claims = claims
        self.response: asyncio.Future[web.StreamResponse] = asyncio.get_running_loop().create_future()
        """The finished response, which the route handler awaits. It is cancelled when the client disconnects."""
        self.accepts_events = EVENT_STREAM_TYPE in request.headers.get("Accept", "")
        self.headers: dict[str, str] = {}
        self.preamble = b""
        """The bytes to send first if the response becomes an event stream."""
        self._request = request
        self._stream: web.StreamResponse | None = None
        self._write_lock = asyncio.Lock()

    @property
    def is_open(self) -> bool:
        return not self.response.done()

    @property
    def is_streaming(self) -> bool:
        return self._stream is not None

    async def write(self, data: bytes, drip_s: float = 0.0, content_type: str = EVENT_STREAM_TYPE) -> bool:
        """Stream `data` to the client, waiting while it is slow to read. Return False if it has disconnected."""
        async with self._write_lock:
            if not self.is_open:
                return False
            try:
                stream = self._stream if self._stream is not None else await self._start_stream(content_type)
                if drip_s:
                    async for piece in drip(data, drip_s):
                        await stream.write(piece)
                elif data:
                    await stream.write(data)
            except ConnectionError:
                self.abort()
            return self.is_open

    async def _start_stream(self, content_type: str) -> web.StreamResponse:
        self._stream = web.StreamResponse(
            headers={"Content-Type": content_type, **_NO_BUFFERING_HEADERS, **self.headers}
        )
        await self._stream.prepare(self._request)
        if self.preamble and content_type == EVENT_STREAM_TYPE:
            await self._stream.write(self.preamble)
        return self._stream

    async def keep_alive(self) -> None:
        if self.accepts_events and not self._write_lock.locked():
            await self.write(_KEEP_ALIVE)

    def respond(self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        self._finish(web.Response(status=status, body=body, headers={**self.headers, **(headers or {})}))

    def end(self) -> None:
        """End the event stream, which may be an empty one."""
        if self._stream is None:
            self.respond(200, headers={"Content-Type": EVENT_STREAM_TYPE})
        else:
            self._finish(self._stream)

    def abort(self) -> None:
        if self.is_open and self._request.transport:
            self._request.transport.abort()
        self.response.cancel()

    def _finish(self, response: web.StreamResponse) -> None:
        if self.is_open:
            self.response.set_result(response)

    async def deliver(
        self, request: Message, outcome: Outcome, frame: Callable[[Message], bytes] | None = None
    ) -> None:
        """Send the outcome of `request`. With `frame`, the reply is sent as an event even where plain JSON would do."""
        delivery = outcome.delivery or DEFAULT_DELIVERY
        reply = reply_for(request, outcome)
        if delivery.disconnect:
            self.abort()
        elif delivery.silent:
            return
        elif not self.is_streaming and (delivery.status or (reply is None and not _is_call(request, outcome))):
            self.respond_without_stream(request, outcome)
        elif reply is None:
            self.end()
        elif frame or self.is_streaming:
            await self._send_and_end((frame or as_event)(reply), EVENT_STREAM_TYPE, delivery)
        else:
            await self._send_and_end(reply.raw, JSON_TYPE, delivery)

    def respond_without_stream(self, request: Message, outcome: Outcome) -> None:
        """Send the outcome as one body with the HTTP status that it asks for, without an event stream."""
        delivery = outcome.delivery or DEFAULT_DELIVERY
        if isinstance(outcome, Delivered):
            return self.respond(delivery.status or 202)
        reply = failure_reply(request, outcome) if isinstance(outcome, NotSent | Unknown) else outcome.message
        body, kind = (reply.raw, JSON_TYPE) if delivery.body is None else (delivery.body, "text/plain")
        headers = {"Content-Type": kind} | {name.title(): value for name, value in delivery.headers}
        return self.respond(delivery.status or 502, body, headers)

    async def _send_and_end(self, data: bytes, content_type: str, delivery: Delivery) -> None:
        if self.is_streaming or delivery.drip_s:
            await self.write(data, delivery.drip_s, content_type)
            self.end()
        else:
            self.respond(
                200, self.preamble + data if content_type == EVENT_STREAM_TYPE else data, {"Content-Type": content_type}
            )


def _is_call(request: Message, outcome: Outcome) -> bool:
    return request.kind is MessageKind.REQUEST and not isinstance(outcome, Delivered)
