"""A minimal client for an OpenAI-compatible chat endpoint."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import aiohttp
import msgspec

from toolvet.core.errors import IncompleteError
from toolvet.core.text import one_line
from toolvet.core.wire import Json, as_object

MAX_RETRIES = 5
MAX_WAIT_S = 60
_BUSY_STATUSES = (429, 503, 529)
_OPTIONAL_PARAMETERS = ("temperature", "max_tokens")
"""Reasoning models refuse these, and a request means the same without them."""


class ChatReply(NamedTuple):
    """The model's message, and the tokens that it used."""

    message: Json
    input_tokens: int
    output_tokens: int


class _EndpointResponse(NamedTuple):
    status: int
    text: str
    retry_after: str


class ChatClient:
    """One model at an OpenAI-compatible endpoint. `url` is the endpoint's base URL, including `/v1`."""

    def __init__(
        self,
        url: str,
        model: str,
        key: str | None = None,
        timeout_s: float = 300,
        sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    ) -> None:
        self._url = f"{url.rstrip('/')}/chat/completions"
        self._model = model
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout_s = timeout_s
        self._sleep = sleep
        self._refused_parameters: set[str] = set()

    async def complete(self, messages: list[Json], **options: object) -> ChatReply:
        """Ask the model for its next message. A failure raises `IncompleteError`."""
        body = {"model": self._model, "messages": messages, "temperature": 0, **options}
        try:
            response = await self._post_accepted_parameters(body)
            if response.status != 200:
                raise ValueError(f"HTTP {response.status}: {response.text}")
            answer = msgspec.json.decode(response.text)
            usage = as_object(answer.get("usage"))
            tokens = (int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens"))
            return ChatReply(as_object(answer["choices"][0]["message"]), *tokens)
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise IncompleteError(f"the model gave no answer: {one_line(str(error) or type(error).__name__)}") from None

    async def _post_accepted_parameters(self, body: Json) -> _EndpointResponse:
        """Send a request. If the endpoint refuses an optional parameter by name, leave that out from then on."""
        sent = {name: value for name, value in body.items() if name not in self._refused_parameters}
        response = await self._post_when_free(sent)
        named = {name for name in _OPTIONAL_PARAMETERS if name in sent and name in response.text.lower()}
        if response.status in (400, 422) and named:
            self._refused_parameters |= named
            return await self._post_accepted_parameters(body)
        return response

    async def _post_when_free(self, body: Json) -> _EndpointResponse:
        """Send a request, and send it again while the endpoint says that it is too busy to take it."""
        retries = 0
        while (response := await self._post(body)).status in _BUSY_STATUSES:
            asked = response.retry_after
            wait_s = float(asked) if asked.replace(".", "", 1).isdecimal() else 2.0**retries
            if retries == MAX_RETRIES or wait_s > MAX_WAIT_S or "insufficient_quota" in response.text:
                raise IncompleteError(
                    f"the model's endpoint is busy or limits this key (HTTP {response.status}: "
                    f"{one_line(response.text)}). Try again later, or run fewer trials at once."
                )
            await self._sleep(wait_s)
            retries += 1
        return response

    async def _post(self, body: Json) -> _EndpointResponse:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._timeout_s), trust_env=True) as http,
            http.post(self._url, json=body, headers=self._headers, allow_redirects=False) as response,
        ):
            text = await response.text(errors="replace")
            return _EndpointResponse(response.status, text, response.headers.get("Retry-After", ""))
