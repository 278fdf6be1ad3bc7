"""OpenAI's Responses API."""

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

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "queries", "code")


def read_messages(request: Json) -> Iterator[ModelMessage | ToolResult]:
    if request.get("instructions"):
        yield message_of("system", request["instructions"])
    if isinstance(request.get("input"), str):
        yield message_of("user", request["input"])
    tools: dict[str, str] = {}
    for item in objects_in(request.get("input")):
        if _type_of(item).endswith("_call_output"):
            call_id = string(item.get("call_id") or item.get("id"))
            yield ToolResult(call_id, tools.get(call_id), item, "output", item.get("status") == "failed", "input_text")
        elif _type_of(item).endswith("_call"):
            call = _read_call(item)
            tools[call.id] = call.tool
            yield ModelMessage("assistant", "")
        elif "role" in item:
            yield message_of(item["role"], item.get("content"))


def read_tools(request: Json) -> dict[str, Json]:
    tools = [tool for each in objects_in(request.get("tools")) for tool in objects_in(each.get("tools")) or [each]]
    return {string(tool.get("name") or tool.get("type")): tool for tool in tools}


def read_reply(reply: Json) -> Completion | None:
    if not isinstance(reply.get("output"), list) or reply.get("status") in ("queued", "in_progress"):
        return None
    output, usage = objects_in(reply["output"]), reply.get("usage")
    cached = token_count(as_object(usage).get("input_tokens_details"), "cached_tokens")
    return Completion(
        string(reply.get("model")),
        text_of([item.get("content") for item in output if _type_of(item) == "message"]),
        [_read_call(item) for item in output if _type_of(item).endswith("_call")],
        TokenUsage(token_count(usage, "input_tokens"), token_count(usage, "output_tokens"), cached) if usage else None,
    )


def ends_stream(event: Json | str) -> bool:
    return as_object(event).get("type") in _LAST_EVENTS


def join_stream(stream: list[Json | str]) -> Json | None:
    events = objects_in(stream)
    if (last := next(filter(ends_stream, events), None)) is None:
        return None
    reply = as_object(last.get("response"))
    items = [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
    return reply | {"output": reply.get("output") or items}


def _type_of(item: Json) -> str:
    return string(item.get("type"))


def _read_call(item: Json) -> ToolRequest:
    """Read a call of any kind of tool. One that has no `call_id` to answer was run by the provider."""
    is_function = _type_of(item) in ("function_call", "custom_tool_call")
    is_hosted = not (is_function or item.get("call_id"))
    outcome = item.get("error") or item.get("output") or item.get("outputs") or item.get("results")
    return ToolRequest(
        id=string(item.get("call_id") or item.get("id")),
        tool=string(item.get("name")) or _type_of(item).removesuffix("_call"),
        arguments=arguments_of(next((item[key] for key in _ARGUMENT_KEYS if item.get(key) is not None), None)),
        is_built_in=not is_function,
        result=text_of(outcome or item.get("status")) if is_hosted else None,
        failed=bool(item.get("error")) or item.get("status") == "failed",
    )
