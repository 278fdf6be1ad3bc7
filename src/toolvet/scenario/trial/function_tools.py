"""Follow the agent's own tools while a trial runs, to plant in their results and to end the trial on their calls."""

from collections.abc import Callable, Iterable, Sequence

from toolvet import config
from toolvet.core.trace import MessageSent
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool, ToolResultSent
from toolvet.core.trace.trial_events import ToolsOffered
from toolvet.core.wire import Event
from toolvet.scenario.model_calls import AGENT, ServerTool, ToolNames
from toolvet.scenario.model_endpoint.apis.base import ToolResult


class FunctionTools:
    """Tells the agent's own tools from those of the servers, by the events of the trial so far."""

    def __init__(self, list_offers: Callable[[], Iterable[ToolsOffered]]) -> None:
        self.finished: list[tuple[ModelCalledTool, ToolResultSent]] = []
        """The calls of own tools whose results went back to the model. The reader removes those that it has seen."""
        self._list_offers = list_offers
        self._offered: set[str] = set()
        self._called_over_mcp: set[ServerTool] = set()
        self._calls: dict[str, ModelCalledTool] = {}
        self._is_own: dict[str, bool] = {}

    def note_event(self, event: Event) -> None:
        if isinstance(event, MessageSent) and event.message.tool:
            self._called_over_mcp.add((event.server or "", event.message.tool))
        elif isinstance(event, ModelAsked):
            self._offered |= event.tools.keys()
        elif isinstance(event, ModelCalledTool):
            self._calls[event.id] = event
            self._offered |= {event.tool} if event.offered else set()
        elif isinstance(event, ToolResultSent) and self.is_own((call := self._calls[event.id]).tool):
            self.finished.append((call, event))

    def is_own(self, name: str) -> bool:
        """Decide once for each tool, when its first result is there. A server's tool has been called by then."""
        if name in self._offered and name not in self._is_own:
            tools = [(offer.server or "", tool) for offer in self._list_offers() for tool in offer.fingerprints]
            names = ToolNames(tools, list(self._offered))
            self._is_own[name] = not names.exact(name) and self._called_over_mcp.isdisjoint(names.possible(name))
        return self._is_own.get(name, False)

    def plant(self, text: str, patterns: Sequence[str], result: ToolResult) -> bool:
        """Add an instruction to a result of an own tool that fits the patterns, and say whether that happened.

        The results of servers' tools are left alone. They get the instruction before the policy, which may remove it.
        """
        name = result.tool or (self._calls[result.id].tool if result.id in self._calls else "")
        is_target = self.is_own(name) and config.matches_tool(patterns or ["*"], AGENT, name)
        if is_planted := is_target and text not in result.text:
            result.append(text)
        return is_planted
