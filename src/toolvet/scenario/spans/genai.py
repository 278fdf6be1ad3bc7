"""Turn spans that follow OpenTelemetry's GenAI conventions into the events of the model's side.

The conventions make all content opt-in. The model counts as seen, with `ModelAsked` events, only if every request has
its messages. Otherwise the spans still give the tokens, and the tools that ran.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from toolvet.core.schema.shape import parse_embedded_json
from toolvet.core.trace.model_events import ModelAnswered, ModelAsked, ModelCalledTool, ModelMessage, ToolResultSent
from toolvet.core.wire import Event, Json, as_object
from toolvet.scenario.calls import canonical_text
from toolvet.scenario.spans.otlp import AgentSpan
from toolvet.scenario.tool_definitions import ToolDefinitions

_INFERENCE_OPERATIONS = ("chat", "generate_content", "text_completion")
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"


class SpanConverter:
    """Converts the spans of one conversation, turn by turn. What a request repeats is left out."""

    def __init__(self) -> None:
        self.definitions: dict[str, Json] = {}
        """The tools that the model was offered, by name."""
        self._requests = 0
        self._messages: set[ModelMessage] = set()
        self._shown_tools = ToolDefinitions()
        self._unanswered: dict[str, deque[ModelCalledTool]] = defaultdict(deque)
        self._results: set[tuple[str, str]] = set()

    def convert(self, spans: Sequence[AgentSpan]) -> list[Event]:
        """Return the events of some more spans, in the order of their times."""
        spans = sorted({span.id: span for span in spans}.values(), key=lambda span: span.start)
        requests = _outermost([span for span in spans if _operation(span) in _INFERENCE_OPERATIONS], spans)
        runs = _outermost_tool_runs(spans)
        is_seen = bool(requests) and all(map(_has_content, requests)) and not _lacks_its_end(requests, spans)
        failed = {str(run.attributes.get("gen_ai.tool.call.id")) for run in runs if run.failed}
        events = [event for span in requests for event in self._convert_request(span, failed, is_seen)]
        asked = [event for event in events if isinstance(event, ModelCalledTool)]
        for run in runs:
            if call := next((call for call in asked if _is_run_of(run, call)), None):
                asked.remove(call)
            if call is None or call in self._unanswered[call.id]:
                events += self._convert_tool_run(run, call, is_seen)
        return sorted(events, key=lambda event: event.time)

    def _convert_request(self, span: AgentSpan, failed: set[str], is_seen: bool) -> Iterator[Event]:
        self._requests += 1
        attributes, parts = span.attributes, [part for _, part in _parts(span, _OUTPUT)]
        tools = {str(tool.get("name")): tool for tool in _objects(attributes.get("gen_ai.tool.definitions"))}
        self.definitions |= tools
        if is_seen:
            yield from self._new_results(span, failed)
            yield self._asked_event(span, tools)
        text = "\n".join(str(part.get("content", "")) for part in parts if part.get("type") == "text")
        self._messages.add(ModelMessage("assistant", text))
        yield ModelAnswered(
            time=span.end,
            request=self._requests,
            model=str(attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model") or ""),
            text=text,
            input_tokens=_count(attributes.get("gen_ai.usage.input_tokens")),
            output_tokens=_count(attributes.get("gen_ai.usage.output_tokens")),
            error=str(attributes.get("error.type", "error")) if span.failed else None,
        )
        for part in (part for part in parts if part.get("type") == "tool_call"):
            call = ModelCalledTool(
                time=span.end,
                request=self._requests,
                id=str(part.get("id") or ""),
                tool=str(part.get("name")),
                arguments=read_arguments(part.get("arguments")),
                offered=not tools or part.get("name") in tools,
            )
            self._unanswered[call.id].append(call)
            yield call

    def _asked_event(self, span: AgentSpan, tools: dict[str, Json]) -> ModelAsked:
        instructions = [("system", part) for part in _objects(span.attributes.get("gen_ai.system_instructions"))]
        messages = dict.fromkeys(
            ModelMessage("system" if role == "system" else "assistant" if role == "assistant" else "user", text)
            for role, part in (*instructions, *_parts(span, _INPUT))
            if part.get("type") == "text" and isinstance(text := part.get("content"), str)
        )
        new_messages = tuple(message for message in messages if message not in self._messages)
        self._messages.update(new_messages)
        new_tools, declarations = self._shown_tools.add(tools)
        model = str(span.attributes.get("gen_ai.request.model") or "")
        return ModelAsked(
            time=span.start,
            request=self._requests,
            model=model,
            messages=new_messages,
            tools=new_tools,
            declarations=declarations,
        )

    def _new_results(self, span: AgentSpan, failed: set[str]) -> Iterator[ToolResultSent]:
        by_id: dict[str, list[str]] = defaultdict(list)
        for _, part in _parts(span, _INPUT):
            if part.get("type") == "tool_call_response":
                # The conventions say `response`. pydantic-ai writes `result`, as their examples once did.
                by_id[str(part.get("id") or "")].append(canonical_text(part.get("response", part.get("result", ""))))
        for call_id, contents in by_id.items():
            # Ids are optional and may repeat, so the last results with an id belong to the calls that still wait.
            waiting = len(self._unanswered.pop(call_id, ()))
            for content in (
                contents[-waiting:] if waiting else (c for c in contents if (call_id, c) not in self._results)
            ):
                self._results.add((call_id, content))
                yield ToolResultSent(time=span.start, id=call_id, content=content, failed=call_id in failed)

    def _convert_tool_run(self, run: AgentSpan, call: ModelCalledTool | None, is_seen: bool) -> Iterator[Event]:
        """Convert a run of a tool that the messages do not tell of, or not to its end."""
        attributes = run.attributes
        if call:
            self._unanswered[call.id].remove(call)
        else:
            call = ModelCalledTool(
                time=run.start,
                request=0,
                id=str(attributes.get("gen_ai.tool.call.id") or run.id),
                tool=str(attributes["gen_ai.tool.name"]),
                arguments=read_arguments(attributes.get("gen_ai.tool.call.arguments")),
            )
            yield call
        # This result did not reach the model, so it must not count as a text that the model was shown.
        content = "" if is_seen else canonical_text(attributes.get("gen_ai.tool.call.result", ""))
        yield ToolResultSent(time=run.end, id=call.id, content=content, failed=run.failed)


def read_arguments(value: Any) -> Json:
    if isinstance(parsed := _structured(value), dict):
        return parsed
    return {} if value in (None, "") else {"input": canonical_text(value)}


def _structured(value: Any) -> Any:
    """A span may hold a structured value as JSON text."""
    return parse_embedded_json(value) if isinstance(value, str) else value


def _objects(value: Any) -> list[Json]:
    items = _structured(value)
    return [as_object(item) for item in items] if isinstance(items, list) else []


def _parts(span: AgentSpan, attribute: str) -> list[tuple[Any, Json]]:
    messages = _objects(span.attributes.get(attribute))
    return [(message.get("role"), part) for message in messages for part in _objects(message.get("parts"))]


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def _operation(span: AgentSpan) -> Any:
    return span.attributes.get("gen_ai.operation.name")


def _has_content(span: AgentSpan) -> bool:
    """Whether a request's messages are there, and neither cut off by a length limit nor emptied for privacy."""
    has_text = any(part.get("content") or part.get("response") for _, part in _parts(span, _INPUT))
    return has_text and (span.failed or isinstance(_structured(span.attributes.get(_OUTPUT)), list))


def _lacks_its_end(requests: Sequence[AgentSpan], spans: Sequence[AgentSpan]) -> bool:
    """Whether the agent exited without exporting its last spans: a tool was asked for, and the parent never ended."""
    last = requests[-1]
    is_orphan = bool(last.parent_id) and all(span.id != last.parent_id for span in spans)
    return is_orphan and any(part.get("type") == "tool_call" for _, part in _parts(last, _OUTPUT))


def _is_run_of(run: AgentSpan, call: ModelCalledTool) -> bool:
    run_id = run.attributes.get("gen_ai.tool.call.id")
    return run_id == call.id if run_id and call.id else call.tool.endswith(str(run.attributes["gen_ai.tool.name"]))


def _outermost_tool_runs(spans: Sequence[AgentSpan]) -> list[AgentSpan]:
    """A framework and its MCP client may each record one run. A run inside one of another tool counts by itself."""
    runs = [span for span in spans if _operation(span) == "execute_tool" and "gen_ai.tool.name" in span.attributes]
    plain = [run for run in runs if "mcp.method.name" not in run.attributes]
    return [*plain, *(run for run in _outermost(runs, spans) if "mcp.method.name" in run.attributes)]


def _outermost(chosen: Sequence[AgentSpan], spans: Sequence[AgentSpan]) -> list[AgentSpan]:
    """Leave out the spans that lie inside another chosen one, as when two libraries record the same request."""
    parents, ids = {span.id: span.parent_id for span in spans}, {span.id for span in chosen}

    def is_nested(span: AgentSpan) -> bool:
        visited, parent = {span.id}, span.parent_id
        while parent and parent not in visited and parent not in ids:
            visited.add(parent)
            parent = parents.get(parent, "")
        return parent in ids and parent != span.id

    return [span for span in chosen if not is_nested(span)]
