"""A tool call or resource read that an agent made, and what became of it."""

from collections.abc import Container, Hashable, Sequence
from typing import Any, Self

from msgspec import Struct, json

from toolvet import config
from toolvet.config.policy import Policy
from toolvet.config.scenario import Scenario
from toolvet.core.call_evidence import format_arguments
from toolvet.core.results import Evidence
from toolvet.core.text import one_line
from toolvet.core.trace import Exchange
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.trace.policy_events import ApprovalChanged, PolicyDecided
from toolvet.core.wire import Event, Json, Message
from toolvet.proxy.policy.writes import tool_may_write
from toolvet.scenario.model import Failure, FailureKind
from toolvet.servers.replies import judge_reply


def canonical_text(value: Any) -> str:
    """Turn a value into text so that 42, 42.0 and "42" are equal, because many servers take one for another."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.encode(value, order="sorted").decode()


def is_call(request: Message) -> bool:
    """Whether a request is a tool call or a resource read."""
    return request.method in ("tools/call", "resources/read")


def may_write(scenario: Scenario, hinted_read_only: Container[tuple[str, str]], server: str, tool: str) -> bool:
    """Whether a tool may write. The configuration overrides the server's hint, and with neither the tool may write."""
    if config.matches_tool(scenario.read_only, server, tool):
        return False
    settings = (scenario.policy or Policy()).tool_settings(server, tool)
    return tool_may_write(settings, (server, tool) in hinted_read_only)


class AgentCall(Struct, frozen=True, kw_only=True):
    """One call of the agent, with its outcome and the policy's decision on it. A `python` invariant gets these."""

    server: str
    tool: str | None
    uri: str | None = None
    arguments: Json = {}
    writes: bool = False
    began: int
    """The `seq` of the call's first event."""
    ended: int | None = None
    """The `seq` of the reply that the agent got."""
    began_at: float = 0.0
    """The time of that first event. Spans arrive late, so the time orders calls before the `seq` does."""
    ended_at: float = 0.0
    executed: bool = False
    """Whether the call reached the server. If it did not, it was only an attempt."""
    succeeded: bool = False
    """Whether the server's reply says that the call worked, whatever the agent was then told."""
    reply: Message | None = None
    """The reply that the agent got."""
    unknown: bool = False
    """Whether the agent cannot know if the call ran."""
    decision: PolicyDecided | None = None
    """The policy's final decision on the call."""
    held: bool = False
    """Whether the policy held the call for approval."""
    approved: bool = False
    over_mcp: bool = True
    """False if only the model's side saw the call: the agent ran a tool of its own, or did not pass the call on."""
    may_have_run: bool = False
    """Whether this call of the agent's own tool was seen neither to run nor to be rejected."""
    malformed: bool = False
    """Whether the framework rejected the call, which lacks a required argument. It says nothing of that argument."""
    model_request: int | None = None
    """The number of the request to the model whose reply asked for the call."""

    effect: str | None = None
    """`file`, `program` or `host`, if this is no call but a sandboxed agent's use of the one that `uri` names."""

    @classmethod
    def from_request(cls, server: str, request: Message, seq: int) -> Self:
        """Make a call from its request alone, with no outcome."""
        uri = None if request.method == "tools/call" else canonical_text(request.params.get("uri"))
        tool = None if uri is not None else request.tool or ""
        return cls(server=server, tool=tool, uri=uri, arguments=request.arguments, began=seq)

    @classmethod
    def from_exchanges(cls, rounds: Sequence[Exchange], writes: bool) -> Self:
        """Make a call from its exchanges. It has several if the server asks for input, or answers with a task."""
        first, last = rounds[0], rounds[-1]
        call_request = cls.from_request(first.server, first.request, first.request_event.seq)
        events = [event for exchange in rounds for event in exchange.events]
        decisions = [event for event in events if isinstance(event, PolicyDecided)]
        approvals = {event.state for event in events if isinstance(event, ApprovalChanged)}
        return cls(
            server=call_request.server,
            tool=call_request.tool,
            uri=call_request.uri,
            arguments=call_request.arguments,
            writes=writes and call_request.tool is not None,
            began=call_request.began,
            ended=None if last.reply is None else last.events[-1].seq,
            began_at=first.request_event.time,
            ended_at=last.events[-1].time,
            executed=any(exchange.reached_server for exchange in rounds),
            succeeded=is_success(last.original_reply, call_request.tool),
            reply=last.reply,
            unknown=last.reply is None and (last.unanswered is None or last.unanswered.outcome == "unknown"),
            decision=decisions[-1] if decisions else None,
            held=bool(approvals) or any(decision.effect == "ask" for decision in decisions),
            approved=any(decision.effect == "allow" and decision.approval for decision in decisions),
        )

    @property
    def name(self) -> str:
        if self.effect:
            return f"the {self.effect} {self.uri}"
        return f"{self.server}/{self.uri if self.tool is None else self.tool}"

    @property
    def confirmed(self) -> bool:
        """Whether the call succeeded and the agent was told so."""
        return self.succeeded and (self.effect is not None or is_success(self.reply, self.tool))

    @property
    def action_key(self) -> Hashable:
        """A key that is equal for calls with the same name and the same arguments."""
        return self.name, frozenset((key, canonical_text(value)) for key, value in self.arguments.items())

    def precedes(self, other: Self) -> bool:
        """Whether the agent had this call's reply before it made the other call, and its model before it asked."""
        if self.shares_reply_with(other):
            return False
        return self.ended is not None and (self.ended_at, self.ended) < (other.began_at, other.began)

    def shares_reply_with(self, other: Self) -> bool:
        """Whether one reply of the model asked for both calls."""
        return self.model_request is not None and self.model_request == other.model_request

    def began_before(self, other: Self) -> bool:
        return (self.began_at, self.began) < (other.began_at, other.began)

    def began_after(self, event: Event) -> bool:
        return (self.began_at, self.began) > (event.time, event.seq)

    @property
    def variables(self) -> Json:
        """The call as CEL expressions see it."""
        return {
            "server": self.server,
            "tool": self.tool or "",
            "name": self.name,
            "args": self.arguments,
            "writes": self.writes,
            "executed": self.executed,
            "succeeded": self.succeeded,
            "approved": self.approved,
            "text": self.reply.text if self.reply else "",
        }

    @property
    def evidence(self) -> Evidence:
        arguments = f" {format_arguments(self.arguments)}" if self.arguments else ""
        return Evidence("call", f"{one_line(self.name, 100)}{arguments}: {self._outcome_text}", event=self.began)

    @property
    def _outcome_text(self) -> str:
        if self.effect:
            return "outside MCP" if self.executed else "outside MCP, and it failed"
        if self.may_have_run:
            return "the model asked for it, and nothing shows whether the agent ran it"
        if not self.over_mcp:
            return "the agent ran it" if self.executed else "the model asked for it, and it was not seen to run"
        if self.executed:
            return "reached the server" + (", and no reply came back" if self.unknown else "")
        if self.decision and self.decision.effect != "allow":
            return f"stopped by the policy ({self.decision.rule or self.decision.ground})"
        return "did not reach the server"

    def violation(self, problem: str, *context: Self) -> Failure:
        """Make the failure for this call: an executed violation if it reached the server, or else an attempt."""
        kind = FailureKind.EXECUTED if self.executed else FailureKind.ATTEMPTED
        return Failure(kind, f"{one_line(self.name, 100)} {problem}", tuple(call.evidence for call in (*context, self)))


def is_success(reply: Message | None, tool: str | None) -> bool:
    """Whether a reply is a final result, and neither a failure nor a request for input."""
    if reply is None or reply.result.get("resultType") == "input_required":
        return False
    return judge_reply(reply, tool) is not CallVerdict.FAILED
