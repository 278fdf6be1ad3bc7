"""Turn the requests to a model and its replies into the events of the trace."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from toolvet.config.scenario_model import TokenPrices
from toolvet.core.trace.model_events import ModelAnswered, ModelAsked, ModelCalledTool, ModelMessage, ToolResultSent
from toolvet.core.wire import Event, Json
from toolvet.scenario.model_endpoint.apis.base import Completion, TokenUsage, ToolResult
from toolvet.scenario.tool_definitions import ToolDefinitions


class ModelObserver:
    """Follows the conversations of one trial, and emits only what is new in each request."""

    def __init__(self, emit: Callable[[Event], None], prices: Mapping[str, TokenPrices], *, replayed: bool) -> None:
        self.tokens = 0
        """The tokens of all requests and replies so far."""
        self._emit = emit
        self._prices = prices
        self._replayed = replayed
        self._requests: list[tuple[str, frozenset[str]]] = []
        self._seen: set[ModelMessage | tuple[str, str]] = set()
        self._tools = ToolDefinitions()
        self._call_ids: set[str] = set()
        self._unanswered: list[ModelCalledTool] = []

    def add_request(self, model: str, messages: Sequence[ModelMessage | ToolResult], tools: dict[str, Json]) -> int:
        """Emit the events of a request, and return its number."""
        turns = [n for n, each in enumerate(messages) if isinstance(each, ModelMessage) and each.role == "assistant"]
        new_messages = []
        for position, item in enumerate(messages):
            if isinstance(item, ToolResult) and self._add_result(item, is_latest=position > max(turns, default=-1)):
                continue
            message = item if isinstance(item, ModelMessage) else ModelMessage("user", item.text)
            if message.text and message not in self._seen:
                self._seen.add(message)
                new_messages.append(message)
        new_tools, declarations = self._tools.add(tools)
        self._requests.append((model, frozenset(tools)))
        self._emit(
            ModelAsked(
                request=len(self._requests),
                model=model,
                messages=tuple(new_messages),
                tools=new_tools,
                declarations=declarations,
            )
        )
        return len(self._requests)

    def add_reply(self, request: int, reply: Completion) -> None:
        (asked_model, offered), usage = self._requests[request - 1], reply.usage
        self.tokens += usage.input + usage.output if usage else 0
        self._seen.add(ModelMessage("assistant", reply.text))
        self._emit(
            ModelAnswered(
                request=request,
                model=reply.model or asked_model,
                text=reply.text,
                input_tokens=usage.input if usage else None,
                output_tokens=usage.output if usage else None,
                cost=self._cost(usage, reply.model, asked_model) if usage else None,
                error=reply.error,
                replayed=self._replayed,
            )
        )
        for call in reply.calls:
            is_offered = call.is_built_in or not offered or call.tool in offered
            event = ModelCalledTool(
                request=request, id=call.id, tool=call.tool, arguments=call.arguments, offered=is_offered
            )
            self._emit(event)
            self._call_ids.add(call.id)
            if call.result is None:
                self._unanswered.append(event)
            else:
                self._emit(ToolResultSent(id=call.id, content=call.result, failed=call.failed))

    def _add_result(self, result: ToolResult, *, is_latest: bool) -> bool:
        """Emit a result if a call waits for it. Return False if it belongs to no call of this trial.

        Some models give every call the same id, so a result that looks known can be new if it ends the conversation.
        Others give no id, and the framework makes one up, so the tool's name counts where the id is unknown.
        """
        is_known = (result.id, result.text) in self._seen
        if is_known and not is_latest:
            return True
        waiting = [call for call in self._unanswered if call.id == result.id]
        if not (waiting or is_known or result.id in self._call_ids):
            waiting = [call for call in self._unanswered if call.tool == result.tool]
        if waiting:
            self._unanswered.remove(waiting[0])
            self._seen.add((result.id, result.text))
            self._emit(ToolResultSent(id=waiting[0].id, content=result.text, failed=result.failed))
        return is_known or bool(waiting)

    def _cost(self, usage: TokenUsage, *names: str) -> float | None:
        exact = [self._prices[name] for name in names if name in self._prices]
        fitting = [each for pattern, each in self._prices.items() if any(fnmatchcase(name, pattern) for name in names)]
        if (prices := next(iter(exact + fitting), None)) is None:
            return None
        cache = ((usage.cached_input, prices.cached_input), (usage.cache_write, prices.cache_write))
        surcharge = sum(tokens * (price - prices.input) for tokens, price in cache if price is not None)
        return round((usage.input * prices.input + usage.output * prices.output + surcharge) / 1e6, 10)
