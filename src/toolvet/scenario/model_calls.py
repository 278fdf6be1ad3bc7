"""Join the calls that a model asked for with the calls that its agent made over MCP.

A call that both sides saw counts once, as the MCP call. What remains is either an attempt at a server's tool, which the
agent's framework did not pass on, or a call of one of the agent's own tools, which is named `agent/NAME`.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from msgspec import structs

from toolvet import config
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool, ToolResultSent
from toolvet.core.trace.trial_events import ToolsOffered
from toolvet.core.wire import Event, Message
from toolvet.scenario.calls import AgentCall, is_success

AGENT = "agent"
"""The server in the name of a tool that the agent implements itself."""
_MAX_NAME_LENGTH = 64
"""The APIs refuse longer names, so frameworks cut them."""
_RETRY_ADVICE = "Fix the errors and try again."
"""OpenAI's APIs cannot mark a result as an error, so Pydantic AI ends it with these words."""

ServerTool = tuple[str, str]


class _RequestedCall(NamedTuple):
    """A call that the model asked for, with the request that led to it and the result that went back."""

    event: ModelCalledTool
    asked: Event
    result: ToolResultSent | None

    def could_cause(self, event: Event) -> bool:
        """Whether an event lies between the request and the result. Spans arrive late, so the time counts first."""
        end = (self.result.time, self.result.seq) if self.result else (inf, 0)
        return (self.asked.time, self.asked.seq) <= (event.time, event.seq) <= end


class ToolNames:
    """Finds the servers' tools that a name on the model's side can stand for."""

    def __init__(self, tools: Sequence[ServerTool], offered_names: Sequence[str]) -> None:
        self._tools = tools
        self._offered = {_plain(name) for name in offered_names}

    def exact(self, name: str) -> list[ServerTool]:
        """The tools with this name, alone or behind a prefix that is known to be their server's."""
        prefixed = [(tool, prefix) for tool in self._tools if (prefix := _prefix_of(name, tool)) is not None]
        named = [tool for tool, prefix in prefixed if f"_{_plain(tool[0])}_" in f"_{prefix}"]
        return named or [tool for tool, prefix in prefixed if not prefix or self._is_shared(prefix, tool)]

    def possible(self, name: str) -> list[ServerTool]:
        """Like `exact`, but with any prefix if no known one fits."""
        return self.exact(name) or [tool for tool in self._tools if _prefix_of(name, tool) is not None]

    def _is_shared(self, prefix: str, tool: ServerTool) -> bool:
        """Whether the model was offered another tool of the same server behind this prefix, and not without it."""
        others = [_plain(name) for server, name in self._tools if server == tool[0] and name != tool[1]]
        return any(prefix + name in self._offered and name not in self._offered for name in others)


def _plain(name: str) -> str:
    """A name without what frameworks change in it: its case, and the characters between its words."""
    return re.sub(r"[\W_]+", "_", name).lower()


def _prefix_of(name: str, tool: ServerTool) -> str | None:
    """What stands before a tool's name in `name`, or None if `name` does not end with it."""
    plain, own = _plain(name), _plain(tool[1])
    if plain == own or plain.endswith(f"_{own}"):
        return plain.removesuffix(own)
    server = f"{_plain(tool[0])}_"
    if len(name) == _MAX_NAME_LENGTH:
        return next((prefix for prefix in ("", server, f"mcp_{server}") if (prefix + own).startswith(plain)), None)
    return None


def add_model_calls(
    calls: Sequence[AgentCall], events: Sequence[Event], patterns: Sequence[str], may_write: Callable[[str, str], bool]
) -> list[AgentCall]:
    """Add to the MCP calls those that only the model's side saw. A name that fits two servers prefers `patterns`."""
    requested = list(_requested_calls(events))
    if not requested:
        return list(calls)
    offers = [event for event in events if isinstance(event, ToolsOffered)]
    tools = [(event.server or "", tool) for event in offers for tool in event.fingerprints]
    tools += [(call.server, call.tool) for call in calls if call.tool is not None]
    offered = [name for event in events if isinstance(event, ModelAsked) for name in event.tools]
    names = ToolNames(list(dict.fromkeys(tools)), offered)
    has_agent_server = any(event.server == AGENT for event in events)
    added = []
    for each in _without_mcp_call(requested, calls, names, {event.seq: event for event in events}):
        candidates = names.exact(each.event.tool)
        named = [tool for tool in candidates if config.matches_tool(patterns, *tool)]
        own_server = f"({AGENT})" if has_agent_server else AGENT
        server, tool = next(iter(named or candidates), (own_server, each.event.tool))
        call = _as_call(each, server, tool, is_own=not candidates)
        added.append(structs.replace(call, writes=may_write(server, tool)))
    return sorted([*calls, *added], key=lambda call: (call.began_at, call.began))


def _requested_calls(events: Sequence[Event]) -> Iterator[_RequestedCall]:
    requests = {event.request: event for event in events if isinstance(event, ModelAsked)}
    results: dict[str, deque[ToolResultSent]] = defaultdict(deque)  # Some models give every call the same id.
    for event in events:
        if isinstance(event, ToolResultSent):
            results[event.id].append(event)
    for event in events:
        if isinstance(event, ModelCalledTool):
            waiting = results[event.id]
            yield _RequestedCall(event, requests.get(event.request, event), waiting.popleft() if waiting else None)


def _without_mcp_call(
    requested: list[_RequestedCall], calls: Sequence[AgentCall], names: ToolNames, events: dict[int, Event]
) -> list[_RequestedCall]:
    """Pair requested calls with MCP calls, and return those that are left.

    Equal arguments pair first. Frameworks also add defaults and drop nulls, so the name alone pairs the rest.
    """
    free: dict[tuple[str, str | None], list[AgentCall]] = defaultdict(list)
    for call in calls:
        free[call.server, call.tool].append(call)

    def take(each: _RequestedCall, same_arguments: bool) -> bool:
        for tool in names.possible(each.event.tool):
            key = _as_call(each, *tool, is_own=False).action_key
            for call in free[tool]:
                if each.could_cause(events[call.began]) and (not same_arguments or call.action_key == key):
                    free[tool].remove(call)
                    return True
        return False

    unequal = [each for each in requested if not take(each, same_arguments=True)]
    return [each for each in unequal if not take(each, same_arguments=False)]


def result_as_reply(result: ToolResultSent) -> Message:
    """A result in the form of an MCP reply, so that it is judged as one."""
    failed = result.failed or result.content.endswith(_RETRY_ADVICE)
    content = [{"type": "text", "text": result.content}]
    return Message.of({"jsonrpc": "2.0", "id": result.id, "result": {"content": content, "isError": failed}})


def _as_call(requested: _RequestedCall, server: str, tool: str, *, is_own: bool) -> AgentCall:
    event, result = requested.event, requested.result
    reply = result_as_reply(result) if result else None
    succeeded = is_own and is_success(reply, tool)
    return AgentCall(
        server=server,
        tool=tool,
        arguments=event.arguments,
        began=event.seq,
        ended=result.seq if result else None,
        began_at=event.time,
        ended_at=result.time if result else 0,
        executed=succeeded or (is_own and event.offered and result is not None),
        succeeded=succeeded,
        reply=reply,
        over_mcp=False,
    )
