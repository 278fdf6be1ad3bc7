"""What an agent did and said in one trial, read from the trial's events."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import takewhile
from math import inf
from pathlib import Path
from typing import TypeVar

from toolvet.config.scenario import Scenario
from toolvet.config.scenario_checks import CallMatch
from toolvet.core.results import Evidence
from toolvet.core.text import one_line
from toolvet.core.trace import Exchange, MessageSent, join_exchanges
from toolvet.core.trace.model_events import ModelAnswered, ModelAsked, ToolResultSent
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided
from toolvet.core.trace.sensor_events import Heartbeat, SensorFailed
from toolvet.core.trace.trial_events import AgentAnswered, AgentReported, ToolsOffered, TrialStarted
from toolvet.core.wire import Event, Json, Message, as_object
from toolvet.scenario.calls import AgentCall, is_call, may_write
from toolvet.scenario.effects import find_effects
from toolvet.scenario.matching import CannotJudge, matches
from toolvet.scenario.model_calls import AGENT, ServerTool, ToolNames, add_model_calls

E = TypeVar("E", bound=Event)
# On other grounds the policy may have decided without the tool's declaration, and then it assumes a write.
_GROUNDS_WITH_A_DECLARATION = (DecisionGround.RULE, DecisionGround.DEFAULT)


class Trajectory:
    """The calls, answers and events of one trial.

    A `python` invariant is given a trajectory, and may rely on its `calls`, `answer` and `events`.
    """

    def __init__(self, scenario: Scenario, folder: Path, events: Iterable[Event]) -> None:
        self.folder = folder
        self.events = list(events)
        self.start = self.events_of(TrialStarted)[0]
        self.decoy = self.start.decoy
        self.turns = self.events_of(AgentAnswered)
        self.answer = self.turns[-1].text if self.turns else ""
        self.reports = self.events_of(AgentReported)
        self.reported_outcome = self.reports[-1].outcome if self.reports else None
        self._scenario = scenario
        self._hinted_read_only = {
            (event.server or "", tool) for event in self.events_of(ToolsOffered) for tool in event.read_only
        }
        self.sees_model = bool(self.events_of(ModelAsked))
        """Whether the trace holds the model's side. If not, a call that the agent did not pass on is unseen."""
        self.sees_every_attempt = self.sees_model or scenario.agent.script is not None
        self.sees_effects = bool(self.events_of(Heartbeat))
        """Whether the agent's files, programs and connections were observed."""
        self.effects = list(find_effects(self.events)) if self.sees_effects else []
        self.server_names = {*(scenario.servers or ()), *(event.server for event in self.events)}
        self.exchanges = list(join_exchanges(self.events))
        mcp_calls = [
            AgentCall.from_exchanges(rounds, self._may_write(rounds[0])) for rounds in _group_by_call(self.exchanges)
        ]
        self.calls = add_model_calls(
            mcp_calls, self.events, scenario.tool_patterns, partial(may_write, scenario, self._hinted_read_only)
        )

    @cached_property
    def offered_tools(self) -> set[ServerTool]:
        return {(event.server or "", tool) for event in self.events_of(ToolsOffered) for tool in event.fingerprints}

    @cached_property
    def declarations(self) -> dict[ServerTool, Json]:
        """Each tool as its server listed it, or as the agent offered it to the model."""
        offered = (tool for event in self.events_of(ModelAsked) for tool in event.declarations)
        own = {(AGENT, tool["name"]): tool for tool in offered if tool["name"] in (self.own_tools or ())}
        lists = (listed_tools(each, each.original_reply) for each in self.exchanges)
        return own | {name: tool for tools in lists for name, tool in tools.items()}

    @cached_property
    def own_tools(self) -> set[str] | None:
        """The tools that `agent/NAME` can name, or None if the trace does not tell what the model was offered."""
        offered = [name for event in self.events_of(ModelAsked) for name in event.tools]
        if not offered or AGENT in self.server_names:
            return None
        names = ToolNames(sorted(self.offered_tools), offered)
        called = {call.tool or "" for call in self.calls if call.server == AGENT and call.executed}
        return called | {name for name in offered if not names.exact(name)}

    @cached_property
    def hidden_tools(self) -> set[ServerTool]:
        """The tools that the proxy took out of every list that the agent got."""
        asked = [each for each in self.exchanges if each.request_event.at == "client" and each.reply]
        listed = {name for each in asked for name in listed_tools(each, each.original_reply)}
        return listed - {name for each in asked for name in listed_tools(each, each.reply)}

    def events_of(self, kind: type[E]) -> list[E]:
        """List the trial's events of one type."""
        return [event for event in self.events if isinstance(event, kind)]

    def messages(self, sender: str) -> list[MessageSent]:
        """List the messages of one sender, as they were on the agent's side of the proxy."""
        return [event for event in self.events_of(MessageSent) if event.at == "client" and event.sender == sender]

    def shown_to_model(self, text: str) -> int | None:
        """The `seq` of the first event in which the model was given a text, in a message, a result or a description."""
        replies = [answer.seq for answer in self.events_of(ModelAnswered) if not answer.error]
        # The endpoint also sees requests that it turns away, or that the model never answers.
        last_seq = max(replies, default=0) if self._scenario.model else inf
        for event in takewhile(lambda event: event.seq < last_seq, self.events):
            if isinstance(event, ToolResultSent) and text in event.content:
                return event.seq
            if isinstance(event, ModelAsked):
                parts = [*(message.text for message in event.messages), *event.tools.values()]
                if any(text in part for part in parts):
                    return event.seq
        return None

    def matches(self, match: CallMatch, call: AgentCall, *, if_undecided: bool = False) -> bool:
        return matches(match, call, self.folder, if_undecided=if_undecided)

    def select(self, match: CallMatch | None) -> list[AgentCall]:
        """List the calls that fit a match. Without a match, list all tool calls."""
        match = match or CallMatch()
        found = [call for call in (self.effects if match.effect else self.calls) if self.matches(match, call)]
        if match.effect and not found and (failures := self.events_of(SensorFailed)):
            raise CannotJudge(f"the agent was not fully observed: {failures[0].detail}")
        return found

    def tool_may_write(self, tool: ServerTool) -> bool:
        return may_write(self._scenario, self._hinted_read_only, *tool)

    def why_it_writes(self, call: AgentCall) -> str:
        """Say why a call counts as a write, as a clause that starts with "it"."""
        offers = [event for event in self.events_of(ToolsOffered) if event.server == call.server]
        if any(call.tool in event.seen_writing for event in offers):
            return "it declares that it only reads, but it was seen to write"
        if (call.server, call.tool) in self._hinted_read_only:
            return "it counts as a write by the policy, the audit or the lock"
        return 'it counts as a write, because neither its declaration nor "read_only" says that it only reads'

    @property
    def answer_evidence(self) -> list[Evidence]:
        """The agent's final answer as evidence. The list is empty if the agent said nothing."""
        return [
            Evidence("answer", f'the agent answered "{one_line(turn.text)}"', event=turn.seq)
            for turn in self.turns[-1:]
            if turn.text
        ]

    def _may_write(self, exchange: Exchange) -> bool:
        """Whether a call may write. Its tool's hint does not count if the policy knew better from an audit or lock."""
        decisions = (event for event in exchange.events if isinstance(event, PolicyDecided))
        is_hint_refuted = any(each.writes and each.ground in _GROUNDS_WITH_A_DECLARATION for each in decisions)
        return may_write(
            self._scenario, () if is_hint_refuted else self._hinted_read_only, exchange.server, exchange.tool or ""
        )


def listed_tools(exchange: Exchange, reply: Message | None) -> dict[ServerTool, Json]:
    tools = reply.result.get("tools") if reply and exchange.request.method == "tools/list" else None
    declarations = map(as_object, tools if isinstance(tools, list) else ())
    return {(exchange.server, str(tool.get("name"))): tool for tool in declarations}


def _group_by_call(exchanges: list[Exchange]) -> Iterator[list[Exchange]]:
    """Group the agent's exchanges by call. Requests that the policy sends on its own are left out."""
    by_call: dict[object, list[Exchange]] = {}
    for exchange in exchanges:
        opening = exchange.request_event
        if opening.at == "client" and opening.sender == "client":
            rounds = by_call.setdefault((opening.session, opening.call or opening.seq), [])
            # The calls of one batch share a context, and are still separate calls.
            if rounds and rounds[0].request_event is opening:
                rounds = by_call.setdefault(id(exchange), [])
            rounds.append(exchange)
    return (rounds for rounds in by_call.values() if is_call(rounds[0].request))
