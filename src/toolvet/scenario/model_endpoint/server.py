"""Serve the model's endpoint to the agent on loopback."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil
from typing import Protocol

from aiohttp import web

from toolvet.config.scenario_model import ModelFault
from toolvet.core.wire import as_object
from toolvet.core.wire.framing import MAX_MESSAGE_BYTES
from toolvet.proxy.serve.listener import MAX_HEADER_BYTES
from toolvet.scenario.model_endpoint.apis import openai_chat
from toolvet.scenario.model_endpoint.http_exchange import (
    ModelRequest,
    ModelResponse,
    StreamEvent,
    decode_body,
    encode_body,
    error_response,
)
from toolvet.scenario.model_endpoint.replay import NotRecordedError
from toolvet.scenario.model_endpoint.session import ModelSession, OpenRequest
from toolvet.scenario.model_endpoint.sources import ArrivingResponse, ModelSource, ModelUnreachableError

_RETRY_AFTER_S = 1.0
_TRIAL_IS_OVER = error_response(400, "invalid_request_error", "toolvet has ended the trial.")
# aiohttp would log a malformed request with its headers, and so with its key.
_SILENT_LOGGER = logging.Logger("model endpoint", logging.CRITICAL + 1)


class RequestLimits(Protocol):
    """Ends the trial. Both methods then return only once the agent is gone."""

    async def admit(self) -> bool:
        """Say whether the trial may go on with a request to the model."""

    async def stop(self, reason: str) -> None: ...


class ModelServer:
    """Passes each request of the agent to a source of replies, and each part of a response back as it arrives."""

    def __init__(self, session: ModelSession, source: ModelSource, limits: RequestLimits) -> None:
        self._session = session
        self._source = source
        self._limits = limits

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[str]:
        """Yield the endpoint's URL. Its path is random, so that no other program can spend the key in a real URL."""
        prefix = f"/{os.urandom(8).hex()}"
        app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_route("*", prefix + "/{provider:openai|anthropic}/{path:.*}", self._handle)
        runner = web.AppRunner(
            app,
            access_log=None,
            logger=_SILENT_LOGGER,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            max_field_size=MAX_HEADER_BYTES,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{prefix}"
        finally:
            await runner.cleanup()

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        if ".." in incoming.match_info["path"].split("/"):  # A sandboxed agent may reach nothing else on that host.
            raise web.HTTPNotFound
        opened = self._session.open(await _read_request(incoming))
        if incoming.headers.get("upgrade", "").lower() == "websocket":
            return await self._give_up(opened, "the agent opened a WebSocket to its model, and only HTTP is observed")
        if opened.api and not await self._limits.admit():
            return _respond(_TRIAL_IS_OVER)
        fault = self._session.draw_fault(opened)
        if fault and fault.kind != "cut_stream":
            return await self._refuse(opened, fault)
        try:
            async with self._source.send(opened.request, will_be_cut=fault is not None) as arriving:
                return await (self._cut if fault else self._relay)(incoming, opened, arriving)
        except NotRecordedError as error:
            return await self._give_up(opened, str(error), error.difference)
        except ModelUnreachableError as error:
            self._session.end_without_reply(opened, str(error), is_outage=True)
            return _respond(error_response(502, "api_error", f"toolvet cannot reach the model: {error}"))

    async def _relay(
        self, incoming: web.Request, opened: OpenRequest, arriving: ArrivingResponse
    ) -> web.StreamResponse:
        """A reply is observed before its end is passed on, so its events precede those of the agent's next step."""
        response, is_observed = arriving.response, False
        if not response.is_streamed:
            self._session.end_with_reply(opened, response)
            return web.Response(status=response.status, headers=arriving.headers, body=arriving.raw)
        outgoing = web.StreamResponse(status=response.status, headers=arriving.headers)
        try:
            await outgoing.prepare(incoming)
            async for event in arriving.events:
                response.events += [event] if event else []
                if event and opened.api and not is_observed and opened.api.ends_stream(event.data):
                    self._session.end_with_reply(opened, response)
                    is_observed = True
                await outgoing.write(_encode_for_agent(opened, event))
        except ModelUnreachableError:
            _hang_up(incoming)
        except (ConnectionError, asyncio.CancelledError):
            # An agent may hang up as soon as it has the whole reply. If it does so earlier, the model has not failed.
            is_whole = opened.api and opened.api.join_stream([event.data for event in response.events])
            if not (is_observed or is_whole):
                self._session.end_without_reply(opened, "the agent stopped reading the reply")
                is_observed = True
            raise
        finally:
            if not is_observed:
                self._session.end_with_reply(opened, response)
        return outgoing

    async def _cut(self, incoming: web.Request, opened: OpenRequest, arriving: ArrivingResponse) -> web.StreamResponse:
        """Send the first half of a response, and hang up."""
        response = arriving.response
        if response.is_streamed:
            response.events = [event async for event in arriving.events if event]
        self._session.end_with_reply(opened, response, is_cut=True)
        outgoing = web.StreamResponse(status=response.status, headers=arriving.headers)
        await outgoing.prepare(incoming)
        first_events = response.events[: (len(response.events) - 1) // 2]
        start = b"".join(_encode_for_agent(opened, event) for event in first_events)
        await outgoing.write(start or arriving.raw[: len(arriving.raw) // 2])
        _hang_up(incoming)
        return outgoing

    async def _refuse(self, opened: OpenRequest, fault: ModelFault) -> web.Response:
        if fault.kind == "rate_limit":
            self._session.end_without_reply(opened, "a fault answered with HTTP 429")
            wait_s = fault.seconds or _RETRY_AFTER_S
            headers = {"retry-after": str(ceil(wait_s)), "retry-after-ms": str(ceil(wait_s * 1000))}
            return _respond(error_response(429, "rate_limit_error", "Rate limit reached. Try again later."), headers)
        self._session.end_without_reply(opened, "a fault kept the request from the model")
        await (asyncio.Event().wait() if fault.seconds is None else asyncio.sleep(fault.seconds))
        return _respond(error_response(504, "timeout_error", "The request timed out."))

    async def _give_up(self, opened: OpenRequest, reason: str, difference: str = "") -> web.Response:
        self._session.end_without_reply(opened, reason)
        self._session.give_up(opened, reason, difference)
        await self._limits.stop(f"a request to the model failed: {reason}")
        return _respond(_TRIAL_IS_OVER)


async def _read_request(incoming: web.Request) -> ModelRequest:
    raw = await incoming.read()
    return ModelRequest(
        method=incoming.method,
        provider=incoming.match_info["provider"],
        path=re.sub(r"^(/|v1/)+", "", incoming.match_info["path"]),
        query=dict(incoming.query),
        headers={name.lower(): value for name, value in incoming.headers.items()},
        raw=raw,
        body=as_object(decode_body(raw)),
    )


def _encode_for_agent(opened: OpenRequest, event: StreamEvent | None) -> bytes:
    if event is None:
        return b":\n\n"
    is_unasked = opened.api is openai_chat and openai_chat.lacks_usage(opened.request.body)
    return b"" if is_unasked and openai_chat.is_only_usage(event.data) else event.encode()


def _respond(response: ModelResponse, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=response.status, content_type=response.media_type, body=encode_body(response.body), headers=headers
    )


def _hang_up(incoming: web.Request) -> None:
    if incoming.transport:
        incoming.transport.close()
