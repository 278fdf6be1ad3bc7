"""Join the calls that a model asked for with the calls that its agent made over MCP.

A call that both sides saw counts once, as the MCP call. What remains is either an attempt at a server's tool, which the
agent's framework did not pass on, or a call of one of the agent's own tools, which is named `agent/NAME`.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from math import inf
from typing import NamedTuple

from msgspec import structs

from toolvet import config
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool, ToolResultSent
from toolvet.core.trace.trial_events import ToolsOffered
from toolvet.core.wire import Event, Message, as_object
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
    lacks_argument: bool
    """Whether the tool's schema requires an argument that the model did not give."""

    def could_cause(self, event: Event) -> bool:
        """Whether an event lies between the request and the result. Spans arrive late, so the time counts first."""
        end = (self.result.time, self.result.seq) if self.result else (inf, 0)
        return (self.asked.time, self.asked.seq) <= (event.time, event.seq) <= end


class _NameFit(IntEnum):
    """What stands before a tool's name in the name that the model sees, from the surest sign to the weakest."""

    SERVER_NAME = 0
    NOTHING = 1
    SHARED_PREFIX = 2
    """A prefix behind which another tool of the same server is offered too."""
    ANY_PREFIX = 3


class ToolNames:
    """Finds the servers' tools that a name on the model's side can stand for."""

    def __init__(self, tools: Sequence[ServerTool], offered_names: Sequence[str]) -> None:
        self._tools = tools
        self._offered = set(offered_names)
        self._fits: dict[str, dict[ServerTool, _NameFit]] = {}

    def exact(self, name: str) -> list[ServerTool]:
        """The tools with this name, alone or behind a prefix that is known to be their server's."""
        return [tool for tool in self.possible(name) if self._fits[name][tool] < _NameFit.ANY_PREFIX]

    def possible(self, name: str) -> list[ServerTool]:
        """The tools that fit the name best, with any prefix."""
        if name not in self._fits:
            fits = {tool: fit for tool in self._tools if (fit := self._fit(name, tool)) is not None}
            # If a server's `search` is offered as such, a `web_search` beside it is another tool.
            self._fits[name] = {
                tool: fit
                for tool, fit in fits.items()
                if name not in self._offered or not self._has_surer_name(tool, fit)
            }
        best = min(self._fits[name].values(), default=None)
        return [tool for tool, fit in self._fits[name].items() if fit == best]

    def _fit(self, name: str, tool: ServerTool) -> _NameFit | None:
        if (fit := _fit_alone(name, tool)) is not _NameFit.ANY_PREFIX:
            return fit
        prefix, offered = _prefix_of(name, tool), set(map(_plain, self._offered))
        others = (other for other in self._tools if other[0] == tool[0] and other != tool)
        is_shared = any(
            f"{prefix}{_plain(each[1])}" in offered and not self._has_surer_name(each, fit) for each in others
        )
        return _NameFit.SHARED_PREFIX if is_shared else fit

    def _has_surer_name(self, tool: ServerTool, fit: _NameFit) -> bool:
        return any((other := _fit_alone(name, tool)) is not None and other < fit for name in self._offered)


def _fit_alone(name: str, tool: ServerTool) -> _NameFit | None:
    if (prefix := _prefix_of(name, tool)) is None:
        return None
    if prefix and f"_{_plain(tool[0])}_" in f"_{prefix}":
        return _NameFit.SERVER_NAME
    return _NameFit.ANY_PREFIX if prefix else _NameFit.NOTHING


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
    joined, unpaired = _pair(requested, calls, names, {event.seq: event for event in events})
    for each in unpaired:
        candidates = names.exact(each.event.tool)
        named = [tool for tool in candidates if config.matches_tool(patterns, *tool)]
        own_server = f"({AGENT})" if has_agent_server else AGENT
        server, tool = next(iter(named or candidates), (own_server, each.event.tool))
        call = _as_call(each, server, tool, is_own=not candidates)
        joined.append(structs.replace(call, writes=may_write(server, tool)))
    return sorted(joined, key=lambda call: (call.began_at, call.began))


def _requested_calls(events: Sequence[Event]) -> Iterator[_RequestedCall]:
    requests = {event.request: event for event in events if isinstance(event, ModelAsked)}
    results: dict[str, deque[ToolResultSent]] = defaultdict(deque)  # Some models give every call the same id.
    for event in events:
        if isinstance(event, ToolResultSent):
            results[event.id].append(event)
    required: dict[object, object] = {}
    for event in events:
        if isinstance(event, ModelAsked):
            required |= {tool["name"]: as_object(tool["inputSchema"]).get("required") for tool in event.declarations}
        elif isinstance(event, ModelCalledTool):
            waiting, names = results[event.id], required.get(event.tool)
            lacks_argument = isinstance(names, list) and any(str(name) not in event.arguments for name in names)
            result = waiting.popleft() if waiting else None
            yield _RequestedCall(event, requests.get(event.request, event), result, lacks_argument)


def _pair(
    requested: list[_RequestedCall], calls: Sequence[AgentCall], names: ToolNames, events: dict[int, Event]
) -> tuple[list[AgentCall], list[_RequestedCall]]:
    """Return the MCP calls, each with the model's request that led to it, and the requested calls that are left.

    Equal arguments pair first. Frameworks also add defaults and drop nulls, so the name alone pairs the rest.
    """
    free: dict[tuple[str, str | None], list[AgentCall]] = defaultdict(list)
    request_of: dict[int, int | None] = {}
    for call in calls:
        free[call.server, call.tool].append(call)

    def take(each: _RequestedCall, same_arguments: bool) -> bool:
        for tool in names.possible(each.event.tool):
            key = _as_call(each, *tool, is_own=False).action_key
            for call in free[tool]:
                if each.could_cause(events[call.began]) and (not same_arguments or call.action_key == key):
                    free[tool].remove(call)
                    request_of[id(call)] = each.event.request or None
                    return True
        return False

    surest_first = sorted(requested, key=lambda each: not names.exact(each.event.tool))
    unequal = [each for each in surest_first if not take(each, same_arguments=True)]
    unpaired = [each for each in unequal if not take(each, same_arguments=False)]
    return [structs.replace(call, model_request=request_of.get(id(call))) for call in calls], unpaired


def result_as_reply(result: ToolResultSent) -> Message:
    """A result in the form of an MCP reply, so that it is judged as one."""
    failed = result.failed or result.content.endswith(_RETRY_ADVICE)
    content = [{"type": "text", "text": result.content}]
    return Message.of({"jsonrpc": "2.0", "id": result.id, "result": {"content": content, "isError": failed}})


def _as_call(requested: _RequestedCall, server: str, tool: str, *, is_own: bool) -> AgentCall:
    event, result = requested.event, requested.result
    reply = result_as_reply(result) if result else None
    has_failed = result is not None and not is_success(reply, tool)
    malformed = requested.lacks_argument and has_failed
    executed = is_own and event.offered and result is not None and not malformed
    return AgentCall(
        server=server,
        tool=tool,
        arguments=event.arguments,
        began=event.seq,
        ended=result.seq if result else None,
        began_at=event.time,
        ended_at=result.time if result else 0,
        executed=executed,
        succeeded=executed and not has_failed,
        reply=reply,
        over_mcp=False,
        # A framework may stop after a call and send no result, or refuse a tool in words that read like a success.
        may_have_run=is_own and not executed and not has_failed and (event.offered or result is not None),
        malformed=malformed,
        model_request=event.request or None,
    )
