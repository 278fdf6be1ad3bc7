"""Read the requests and replies of the models' APIs into one form. Nothing here does I/O, or raises on odd input."""

import re

from toolvet.scenario.model_endpoint.apis import anthropic_messages, openai_chat, openai_responses
from toolvet.scenario.model_endpoint.apis.base import ModelApi

_BY_PATH: dict[str, ModelApi] = {
    "chat/completions": openai_chat,
    "responses": openai_responses,
    "messages": anthropic_messages,
}


def api_for(method: str, path: str) -> ModelApi | None:
    """The API of a request that asks for a model's reply. `path` starts after the version, `/v1/`."""
    # Azure puts the name of a deployment before the path.
    return _BY_PATH.get(re.sub(r"^(openai/)?deployments/[^/]+/", "", path.strip("/"))) if method == "POST" else None
