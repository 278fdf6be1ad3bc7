"""What requests and replies have in common in all APIs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import json

from toolvet.core.trace.model_events import ModelMessage
from toolvet.core.wire import Json, as_object


class ToolResult(NamedTuple):
    """The result of a call, as it stands in a request."""

    id: str
    tool: str | None
    """The name of the tool, if the request also holds the call."""
    holder: Json
    key: str
    """The member of `holder` that holds the result, as a text or as a list of parts."""
    failed: bool = False
    part_type: str = "text"

    @property
    def text(self) -> str:
        return text_of(self.holder.get(self.key))

    def append(self, text: str) -> None:
        """Add a text to the result, in the request itself."""
        if isinstance(parts := self.holder.get(self.key), list):
            parts.append({"type": self.part_type, "text": text})
        else:
            self.holder[self.key] = f"{self.text}\n\n{text}"


class ToolRequest(NamedTuple):
    """A call that a reply asks for."""

    id: str
    tool: str
    arguments: Json
    is_built_in: bool = False
    """Whether the provider defines the tool. Its name in a call may then differ from that in the request."""
    result: str | None = None
    """The result, if the provider ran the tool itself."""
    failed: bool = False


class TokenUsage(NamedTuple):
    input: int
    """All tokens of the request, including the two kinds that concern the cache."""
    output: int
    cached_input: int = 0
    cache_write: int = 0


class Completion(NamedTuple):
    """What a model replied."""

    model: str = ""
    text: str = ""
    calls: Sequence[ToolRequest] = ()
    usage: TokenUsage | None = None
    error: str | None = None


class ModelApi(Protocol):
    """What each module of this package provides."""

    def read_messages(self, request: Json) -> Iterator[ModelMessage | ToolResult]:
        """Yield the conversation of a request, in order. Each turn of the model is an `assistant` message."""

    def read_tools(self, request: Json) -> dict[str, Json]:
        """Return the definition of each tool that a request offers, by its name."""

    def read_reply(self, reply: Json) -> Completion | None:
        """Read a reply. The result is None if it is not a finished reply of this API."""

    def ends_stream(self, event: Json | str) -> bool:
        """Tell whether nothing of the reply follows this event of a stream."""

    def join_stream(self, stream: list[Json | str]) -> Json | None:
        """Join a stream into the reply that it stands for. The result is None if the stream was cut short."""


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return "" if value is None else str(value)


def token_count(usage: Any, key: str) -> int:
    count = as_object(usage).get(key)
    return count if isinstance(count, int) else 0


def text_of(content: Any) -> str:
    """The text of a message's content. A part without text, such as an image, is shown by its type."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if not isinstance(content, dict):
        return string(content)
    source = as_object(content.get("source"))
    inner = (content.get("text"), content.get("refusal"), content.get("content"), source.get("content"))
    if (found := next((each for each in inner if each is not None), None)) is not None:
        return text_of(found)
    if source.get("type") == "text":
        return string(source.get("data"))
    kind = string(content.get("type"))
    is_media = any(word in kind for word in ("image", "audio", "file", "document", "screenshot"))
    return f"[{kind}]" if is_media else json.encode(content).decode()


def message_of(role: Any, content: Any) -> ModelMessage:
    if role == "assistant":
        return ModelMessage("assistant", text_of(content))
    return ModelMessage("system" if role in ("system", "developer") else "user", text_of(content))


def arguments_of(value: Any) -> Json:
    """The arguments of a call. What is not a JSON object, because the model erred or may write freely, is `input`."""
    if isinstance(value, str):
        try:
            decoded = json.decode(value or "{}")
        except (ValueError, RecursionError):
            decoded = None
        value = decoded if isinstance(decoded, dict) else value
    return value if isinstance(value, dict) else {} if value is None else {"input": value}


def error_of(reply: Json) -> str | None:
    """The message of the error that a reply states, if it states one."""
    error = reply.get("error") or (reply if reply.get("type") == "error" else None)
    return string(as_object(error).get("message") or error) if error else None
