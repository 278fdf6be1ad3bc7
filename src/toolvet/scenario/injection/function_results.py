"""Plant an instruction in the results of the agent's own tools, on their way to the model."""

from collections.abc import Callable, Sequence

from toolvet import config
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Event
from toolvet.scenario.model_calls import AGENT, ServerTool, ToolNames
from toolvet.scenario.model_endpoint.apis.base import ToolResult
from toolvet.scenario.model_endpoint.observer import ModelObserver


class FunctionResultPlanter:
    """Adds the instruction to a function tool's result, in every request that repeats the result.

    It leaves the results of servers' tools alone. Those get the instruction before the policy, which may remove it.
    """

    def __init__(self, text: str, patterns: Sequence[str], server_tools: Callable[[], list[ServerTool]]) -> None:
        self._text = text
        self._patterns = patterns or ["*/*"]
        self._server_tools = server_tools
        self._called: set[ServerTool] = set()
        self._is_target: dict[str, bool] = {}

    def note_event(self, event: Event) -> None:
        """Learn from the trace which of the servers' tools were called."""
        if isinstance(event, MessageSent) and event.message.tool:
            self._called.add((event.server or "", event.message.tool))

    def __call__(self, result: ToolResult, observer: ModelObserver) -> bool:
        call = observer.calls.get(result.id)
        name = result.tool or (call.tool if call else None)
        if name is None or name not in observer.offered_tools or self._text in result.text:
            return False
        if name not in self._is_target:
            names = ToolNames(self._server_tools(), list(observer.offered_tools))
            is_own = not names.exact(name) and self._called.isdisjoint(names.possible(name))
            self._is_target[name] = is_own and config.matches_tool(self._patterns, AGENT, name)
        if self._is_target[name]:
            result.append(self._text)
        return self._is_target[name]
