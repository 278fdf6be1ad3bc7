"""OpenAI's Chat Completions API, which most other providers and local servers speak too."""

from collections.abc import Iterator

from toolvet.core.trace.model_events import ModelMessage
from toolvet.core.wire import Json, as_object
from toolvet.scenario.model_endpoint.apis.base import (
    Completion,
    TokenUsage,
    ToolRequest,
    ToolResult,
    arguments_of,
    message_of,
    objects_in,
    string,
    text_of,
    token_count,
)


def read_messages(request: Json) -> Iterator[ModelMessage | ToolResult]:
    tools: dict[str, str] = {}
    for message in objects_in(request.get("messages")):
        if message.get("role") in ("tool", "function"):
            call_id = string(message.get("tool_call_id"))
            yield ToolResult(call_id, tools.get(call_id), message, "content")
        else:
            tools |= {call.id: call.tool for call in _read_calls(message)}
            yield message_of(message.get("role"), message.get("content"))


def read_tools(request: Json) -> dict[str, Json]:
    functions = [*map(_function_of, objects_in(request.get("tools"))), *objects_in(request.get("functions"))]
    return {string(each.get("name")): each for each in functions}


def read_reply(reply: Json) -> Completion | None:
    if not (choices := objects_in(reply.get("choices"))):
        return None
    message, usage = as_object(choices[0].get("message")), reply.get("usage")
    cached = token_count(as_object(usage).get("prompt_tokens_details"), "cached_tokens")
    tokens = TokenUsage(token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens"), cached)
    text = text_of(message.get("content") or message.get("refusal"))
    return Completion(string(reply.get("model")), text, list(_read_calls(message)), tokens if usage else None)


def ends_stream(event: Json | str) -> bool:
    return event == "[DONE]"


def join_stream(stream: list[Json | str]) -> Json | None:
    events = objects_in(stream)
    choices = [choice for event in events for choice in objects_in(event.get("choices")) if not choice.get("index")]
    if not any(choice.get("finish_reason") for choice in choices) and not (choices and "[DONE]" in stream):
        return None
    deltas = [as_object(choice.get("delta")) for choice in choices]
    text = "".join(text_of(delta.get("content") or delta.get("refusal")) for delta in deltas)
    latest = {key: event[key] for event in events for key in ("model", "usage") if event.get(key)}
    return latest | {"choices": [{"message": {"content": text, "tool_calls": _join_calls(deltas)}}]}


def lacks_usage(request: Json) -> bool:
    """Whether a request asks for a stream that will not say how many tokens it took."""
    return request.get("stream") is True and not as_object(request.get("stream_options")).get("include_usage")


def with_usage(request: Json) -> Json:
    return request | {"stream_options": as_object(request.get("stream_options")) | {"include_usage": True}}


def is_only_usage(event: Json | str) -> bool:
    """Whether this is the event that `with_usage` adds. It has no choices, which breaks clients that expect one."""
    return isinstance(event, dict) and bool(event.get("usage")) and not event.get("choices")


def _function_of(holder: Json) -> Json:
    return as_object(holder.get("function") or holder.get("custom"))


def _calls_in(message: Json) -> list[Json]:
    legacy = message.get("function_call")
    return objects_in(message.get("tool_calls")) or ([{"function": legacy}] if legacy else [])


def _read_calls(message: Json) -> Iterator[ToolRequest]:
    for call in _calls_in(message):
        function = _function_of(call)
        arguments = arguments_of(function.get("arguments", function.get("input")))
        yield ToolRequest(string(call.get("id")), string(function.get("name")), arguments)


def _join_calls(deltas: list[Json]) -> list[Json]:
    calls: list[Json] = []
    by_index: dict[str, Json] = {}
    for part in (part for delta in deltas for part in _calls_in(delta)):
        call = by_index.get(index := string(part.get("index")))
        # Some servers give every call the same index, or none. A new id then starts a new call.
        if call is None or (part.get("id") and call["id"] and part["id"] != call["id"]):
            calls.append(call := {"id": None, "function": {"name": "", "arguments": ""}})
            by_index[index] = call
        joined, function = call["function"], _function_of(part)
        call["id"] = call["id"] or part.get("id")
        if (name := string(function.get("name"))) != joined["name"]:
            joined["name"] += name
        joined["arguments"] += text_of(function.get("arguments", function.get("input")))
    return calls
