"""The Streamable HTTP client. Each message is a POST, answered by one JSON body or by a stream of events."""

import asyncio
from contextlib import suppress

import aiohttp
from msgspec import Struct

from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Delivery,
    Incoming,
    Json,
    Message,
    MessageKind,
    NotSent,
    Outcome,
    Replied,
    Unknown,
    headers,
)
from toolvet.core.wire.message import TOO_DEEP
from toolvet.core.wire.revisions import REVISIONS, is_modern
from toolvet.servers.transport.base import BaseEndpoint, awaited_request, cancellation_of
from toolvet.servers.transport.http_client import (
    TRANSPORT_ERRORS,
    HttpClient,
    HttpRequestError,
    delivery_of,
    outcome_of,
    read_body,
    read_events,
    read_failure,
)

_EVENT_STREAM = "text/event-stream"
_POST_HEADERS = {"content-type": "application/json", "accept": f"application/json, {_EVENT_STREAM}"}
_CLOSE_TIMEOUT_S = 2.0
_MAX_RECONNECTIONS = 3


class _ResumePoint(Struct):
    """The event after which an interrupted stream is resumed, and how long to wait before resuming."""

    event_id: str | None = None
    retry_s: float = 1.0


class StreamableEndpoint(BaseEndpoint):
    transport = "http"

    def __init__(self, http: HttpClient) -> None:
        super().__init__()
        self._http = http
        self._session_headers: dict[str, str] = {}
        self._tools: dict[str, Json] = {}
        self._cancellations: set[asyncio.Task[Outcome]] = set()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming

    async def close(self) -> None:
        expired, self._failure = self._failure, self._failure or (Cause.CLOSED, "the connection was closed")
        try:
            with suppress(*TRANSPORT_ERRORS):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await asyncio.gather(*self._cancellations)
                    if headers.SESSION in self._session_headers and not expired:
                        (await self._http.request("DELETE", self._http.url, self._session_headers)).release()
        finally:
            await self._cancel_tasks()

    async def send(self, message: Message, context: Context) -> Outcome:
        if self._failure:
            return NotSent(*self._failure)
        try:
            outcome = await self._transmit(message, context)
        except asyncio.CancelledError:
            # From revision 2026-07-28 on, closing the response cancels the request.
            request = None if is_modern(message) else awaited_request(message)
            if request and (cancellation := cancellation_of(request, context)):
                self._cancellations.add(task := self._spawn(self._transmit(cancellation)))
                task.add_done_callback(self._cancellations.discard)
            raise
        self._update_session(message, outcome)
        return outcome

    async def _transmit(self, message: Message, context: Context | None = None) -> Outcome:
        try:
            response = await self._http.request("POST", self._http.url, self._headers(message, context), message.raw)
            if message.method == "initialize" and headers.SESSION in response.headers:
                self._session_headers[headers.SESSION] = response.headers[headers.SESSION]
            request = awaited_request(message)
            if request and response.ok and response.content_type == _EVENT_STREAM:
                return await self._read_streamed_reply(request, response, context)
            return await self._read_body_reply(message, request, response)
        except TRANSPORT_ERRORS as error:
            return outcome_of(error)

    def _headers(self, message: Message, context: Context | None) -> dict[str, str]:
        forwarded = {name: value for name, value in ((context and context.headers) or {}).items() if name[:4] == "mcp-"}
        forwarded.pop(headers.SESSION, None)
        if is_modern(message):
            return _POST_HEADERS | forwarded | headers.build_headers(message, self._tools.get(message.tool or ""))
        return _POST_HEADERS | self._session_headers | forwarded

    def _update_session(self, message: Message, outcome: Outcome) -> None:
        """Keep the revision and the tools that later headers need, and open the GET stream after the handshake."""
        if message.method == "notifications/initialized" and isinstance(outcome, Delivered):
            self._spawn(self._listen())
        if not isinstance(outcome, Replied):
            return
        result = outcome.message.result
        if message.method == "initialize" and result.get("protocolVersion") in REVISIONS:
            self._session_headers[headers.VERSION] = result["protocolVersion"]
        elif message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
            self._tools |= {str(tool.get("name")): tool for tool in tools if isinstance(tool, dict)}

    async def _read_body_reply(
        self, message: Message, request: Message | None, response: aiohttp.ClientResponse
    ) -> Outcome:
        body = await read_body(response)
        reply = Message.parse(body)
        answered = request is not None and _is_reply_to(reply, request)
        if (
            headers.SESSION in self._session_headers
            and not is_modern(message)
            and _is_session_expired(response.status, body)
        ):
            self._failure = (Cause.SESSION_EXPIRED, "the session has expired on the server")
            return await read_failure(response, Cause.SESSION_EXPIRED, body)
        if answered:
            return Replied(reply, None if response.status == 200 else delivery_of(response))
        if request is None and response.status < 300:
            return Delivered()
        if reply.flaw == TOO_DEEP:
            return Unknown(Cause.LIMIT, f"the reply is {TOO_DEEP}")
        return await read_failure(response, body=body)

    async def _read_streamed_reply(
        self, request: Message, response: aiohttp.ClientResponse, context: Context | None
    ) -> Outcome:
        related = context.related if context else None
        position, empty_resumes = _ResumePoint(), 0
        while True:
            before = position.event_id
            if reply := await self._read_stream(response, position, request, related):
                return Replied(reply)
            empty_resumes = empty_resumes + 1 if position.event_id == before else 0
            if position.event_id is None or is_modern(request) or empty_resumes >= _MAX_RECONNECTIONS:
                break
            if context and context.on_interruption:
                await context.on_interruption()
            await asyncio.sleep(position.retry_s)
            if (resumed := await self._get_stream(position)) is None:
                break
            response = resumed
        return Unknown(Cause.CLOSED, "the event stream ended before the reply")

    async def _read_stream(
        self,
        response: aiohttp.ClientResponse,
        position: _ResumePoint,
        request: Message | None,
        related: Incoming | None,
    ) -> Message | None:
        """Dispatch each message of the stream until the reply to `request` arrives, and return that reply."""
        try:
            with suppress(aiohttp.ClientError):
                async for event in read_events(response):
                    position.event_id = event.id or position.event_id
                    position.retry_s = position.retry_s if event.retry_ms is None else event.retry_ms / 1000
                    if event.event == "endpoint":
                        raise HttpRequestError(
                            NotSent(Cause.HTTP_STATUS, "the server uses HTTP+SSE", Delivery(status=405))
                        )
                    if event.event != "message" or not event.data:
                        continue
                    message = Message.parse(event.data)
                    if request and _is_reply_to(message, request):
                        self._close_later(response)
                        return message
                    if request and message.flaw == TOO_DEEP:
                        raise HttpRequestError(Unknown(Cause.LIMIT, f"the reply is {TOO_DEEP}"))
                    await self._dispatch(message, related)
        except BaseException:
            response.close()
            raise
        response.close()
        return None

    def _close_later(self, response: aiohttp.ClientResponse) -> None:
        """Close the response after a delay.

        Its stream usually ends just after the reply, which lets the connection be reused.
        """
        if response.connection is not None:
            asyncio.get_running_loop().call_later(_CLOSE_TIMEOUT_S, response.close)

    async def _get_stream(self, position: _ResumePoint) -> aiohttp.ClientResponse | None:
        resume = {"last-event-id": position.event_id} if position.event_id else {}
        with suppress(*TRANSPORT_ERRORS):
            response = await self._http.request(
                "GET", self._http.url, {"accept": _EVENT_STREAM} | self._session_headers | resume
            )
            if response.status == 200 and response.content_type == _EVENT_STREAM:
                return response
            response.close()
        return None

    async def _listen(self) -> None:
        """Read the legacy GET stream, which carries messages that belong to no request. A server need not offer it."""
        position = _ResumePoint()
        with suppress(*TRANSPORT_ERRORS):
            while response := await self._get_stream(position):
                await self._read_stream(response, position, None, None)
                await asyncio.sleep(max(position.retry_s, 0.1))


def _is_reply_to(reply: Message, request: Message) -> bool:
    return any(element.kind is MessageKind.RESPONSE and element.id == request.id for element in reply.elements())


def _is_session_expired(status: int, body: bytes) -> bool:
    # The specification says 404. Servers that follow the TypeScript SDK's example say 400.
    return status == 404 or (status == 400 and b"valid session" in body.lower())
