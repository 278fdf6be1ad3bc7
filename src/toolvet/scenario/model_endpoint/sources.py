"""The two sources of a model's replies: its real endpoint, and a recording."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple, Protocol

import aiohttp
from msgspec import structs
from yarl import URL

from toolvet.core.text import one_line
from toolvet.scenario.model_endpoint.apis import api_for, openai_chat
from toolvet.scenario.model_endpoint.http_exchange import (
    ModelRequest,
    ModelResponse,
    StreamEvent,
    decode_body,
    encode_body,
)
from toolvet.scenario.model_endpoint.replay import ModelReplay
from toolvet.servers.transport.http_client import KEEP_ALIVE_S, TRANSPORT_ERRORS, outcome_of, read_body, read_events
from toolvet.servers.urls import proxy_for

_CONNECT_TIMEOUT_S = 30
_HEADERS_OF_ONE_HOP = frozenset(
    {"accept-encoding", "connection", "content-encoding", "content-length", "expect", "host", "keep-alive"}
    | {"proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
)


class ModelUnreachableError(Exception):
    """The real endpoint could not be reached, or broke off."""


class ArrivingResponse(NamedTuple):
    """A response whose events, if it is streamed, are still to come."""

    response: ModelResponse
    headers: Mapping[str, str]
    raw: bytes
    """The body of a response that is not streamed."""
    events: AsyncIterator[StreamEvent | None]
    """None stands for a comment that keeps the connection alive."""


class ModelSource(Protocol):
    def send(self, request: ModelRequest, *, will_be_cut: bool) -> AbstractAsyncContextManager[ArrivingResponse]: ...


class LiveModel:
    """Passes requests on to the real endpoint, with the agent's own key. It follows no redirect."""

    def __init__(self, url: URL) -> None:
        self._url = url
        self._asks_for_usage = True
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy_for(url),
        )

    async def close(self) -> None:
        await self._http.close()

    @asynccontextmanager
    async def send(self, request: ModelRequest, *, will_be_cut: bool) -> AsyncIterator[ArrivingResponse]:
        try:
            answer = await self._send_for_usage(request)
            response = ModelResponse(answer.status, answer.content_type)
            raw = b"" if response.is_streamed else await read_body(answer)
        except (*TRANSPORT_ERRORS, ValueError) as error:
            raise ModelUnreachableError(outcome_of(error).detail) from None
        async with answer:
            if 300 <= answer.status < 400:  # The agent would follow it, and so go around toolvet.
                raise ModelUnreachableError(f"it redirects to {one_line(answer.headers.get('location', ''))}")
            response.body = decode_body(raw)
            yield ArrivingResponse(response, _end_to_end(answer.headers), raw, _read_stream(answer))

    async def _send_for_usage(self, request: ModelRequest) -> aiohttp.ClientResponse:
        """A chat stream gives its tokens only if asked. An endpoint that refuses that is not asked again."""
        is_chat = api_for(request.method, request.path) is openai_chat
        if self._asks_for_usage and is_chat and openai_chat.lacks_usage(request.body):
            answer = await self._send(request.with_body(openai_chat.with_usage(request.body)))
            if answer.status not in (400, 422):
                return answer
            answer.close()
            answer = await self._send(request)
            self._asks_for_usage = not answer.ok
            return answer
        return await self._send(request)

    async def _send(self, request: ModelRequest) -> aiohttp.ClientResponse:
        url, headers = real_url(self._url, request), _end_to_end(request.headers)
        return await self._http.request(
            request.method, url, headers=headers, data=request.raw or None, allow_redirects=False
        )


class ReplayedModel(NamedTuple):
    """Answers from a recording."""

    replay: ModelReplay

    @asynccontextmanager
    async def send(self, request: ModelRequest, *, will_be_cut: bool) -> AsyncIterator[ArrivingResponse]:
        response = self.replay.answer(request, will_be_cut=will_be_cut)

        async def stream() -> AsyncIterator[StreamEvent]:
            for event in response.events:
                yield event

        headers = {"content-type": response.media_type}
        yield ArrivingResponse(structs.replace(response, events=[]), headers, encode_body(response.body), stream())


def real_url(base: URL, request: ModelRequest) -> URL:
    """The address of a request at the real endpoint.

    OpenAI's clients expect `/v1` in a base URL and Anthropic's do not, and one setting has to serve both.
    """
    path = base.path.rstrip("/")
    if not path or (request.provider == "anthropic" and not path.endswith("/v1")):
        path += "/v1"
    return base.with_path(f"{path}/{request.path}").with_query(base.query).update_query(request.query)


def _end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _HEADERS_OF_ONE_HOP}


async def _read_stream(answer: aiohttp.ClientResponse) -> AsyncIterator[StreamEvent | None]:
    try:
        async for event in read_events(answer):
            name = None if event.event == "message" else event.event
            yield None if event.data is None else StreamEvent(decode_body(event.data), name)
    except TRANSPORT_ERRORS as error:
        raise ModelUnreachableError(outcome_of(error).detail) from None
