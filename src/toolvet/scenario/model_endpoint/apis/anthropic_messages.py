"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence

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
    if request.get("system"):
        yield message_of("system", request["system"])
    tools: dict[str, str] = {}
    for message in objects_in(request.get("messages")):
        blocks = objects_in(message.get("content"))
        if not blocks:
            yield message_of(message.get("role"), message.get("content"))
        elif message.get("role") == "assistant":
            tools |= {call.id: call.tool for call in _read_calls(blocks)}
            yield ModelMessage("assistant", _text_in(blocks))
        else:
            for block in blocks:
                call_id = string(block.get("tool_use_id"))
                result = ToolResult(call_id, tools.get(call_id), block, "content", block.get("is_error") is True)
                yield result if block.get("type") == "tool_result" else message_of(message.get("role"), block)


def read_tools(request: Json) -> dict[str, Json]:
    tools = objects_in(request.get("tools"))
    return {string(tool.get("name") or tool.get("type")): tool for tool in tools}


def read_reply(reply: Json) -> Completion | None:
    if not isinstance(reply.get("content"), list):
        return None
    blocks, usage = objects_in(reply["content"]), reply.get("usage")
    read, written = (token_count(usage, f"cache_{kind}_input_tokens") for kind in ("read", "creation"))
    uncached, output = token_count(usage, "input_tokens"), token_count(usage, "output_tokens")
    tokens = TokenUsage(uncached + read + written, output, read, written) if usage else None
    return Completion(string(reply.get("model")), _text_in(blocks), list(_read_calls(blocks)), tokens)


def ends_stream(event: Json | str) -> bool:
    return as_object(event).get("type") == "message_stop"


def join_stream(stream: list[Json | str]) -> Json | None:
    events = objects_in(stream)
    if not any(ends_stream(event) or as_object(event.get("delta")).get("stop_reason") for event in events):
        return None
    message = as_object(next((event["message"] for event in events if "message" in event), None))
    # The counts of each `message_delta` are totals so far.
    usages = [as_object(each.get("usage")) for each in (message, *events)]
    usage = {key: count for each in usages for key, count in each.items() if count}
    blocks = [_join_block(event, events) for event in events if event.get("type") == "content_block_start"]
    return message | {"content": blocks or message.get("content") or [], "usage": usage}


def _join_block(start: Json, events: Sequence[Json]) -> Json:
    block = as_object(start.get("content_block"))
    deltas = [as_object(event.get("delta")) for event in events if event.get("index") == start.get("index")]
    text, arguments = ("".join(string(delta.get(key)) for delta in deltas) for key in ("text", "partial_json"))
    return block | {"text": string(block.get("text")) + text, "input": arguments or block.get("input")}


def _text_in(blocks: list[Json]) -> str:
    return text_of([block for block in blocks if block.get("type") == "text"])


def _read_calls(blocks: list[Json]) -> Iterator[ToolRequest]:
    results = {string(block["tool_use_id"]): block for block in blocks if "tool_use_id" in block}
    for block in blocks:
        if (kind := string(block.get("type"))).endswith("tool_use"):
            result = results.get(call_id := string(block.get("id")), {})
            has_error_content = string(as_object(result.get("content")).get("type")).endswith("_error")
            yield ToolRequest(
                id=call_id,
                tool=string(block.get("name")),
                arguments=arguments_of(block.get("input")),
                is_built_in=kind != "tool_use",
                result=text_of(result.get("content")) if result else None,
                failed=result.get("is_error") is True or has_error_content,
            )
