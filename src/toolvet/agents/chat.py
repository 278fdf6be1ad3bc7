"""A minimal client for an OpenAI-compatible chat endpoint."""

from typing import NamedTuple

import aiohttp
import msgspec

from toolvet.core.errors import IncompleteError
from toolvet.core.text import one_line
from toolvet.core.wire import Json, as_object


class Completion(NamedTuple):
    """The model's message, and the tokens that it used."""

    message: Json
    input_tokens: int
    output_tokens: int


class ChatClient(NamedTuple):
    """One model at an OpenAI-compatible endpoint."""

    url: str
    """The endpoint's base URL, including `/v1`."""
    model: str
    key: str | None = None
    timeout_s: float = 300

    async def complete(self, messages: list[Json], **options: object) -> Completion:
        """Ask the model for its next message. A failure raises `IncompleteError`, and is never retried here."""
        body = {"model": self.model, "messages": messages, "temperature": 0, **options}
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self.timeout_s), trust_env=True) as http,
                http.post(
                    f"{self.url.rstrip('/')}/chat/completions", json=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                text = await response.text(errors="replace")
            if response.status != 200:
                raise ValueError(f"HTTP {response.status}: {text}")
            answer = msgspec.json.decode(text)
            usage = as_object(answer.get("usage"))
            tokens = (int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens"))
            return Completion(as_object(answer["choices"][0]["message"]), *tokens)
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise IncompleteError(f"the model gave no answer: {one_line(str(error) or type(error).__name__)}") from None
