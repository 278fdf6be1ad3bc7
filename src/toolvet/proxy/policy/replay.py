"""Decide the calls of a recorded trace again, using its times and replies. No server is run.

A held call gets the answer that it got in the recording. Denials that cannot be worked out later (a suspension, a
revoked approval, a masked secret, the HTTP headers) are taken from the recording.
"""

import heapq
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from toolvet.config import Config
from toolvet.config.policy import Effect, Policy
from toolvet.core.errors import UsageError
from toolvet.core.trace import Exchange, join_exchanges, read
from toolvet.core.trace.policy_events import DecisionGround, PolicyDecided, PolicyLoaded, TaskDescribed
from toolvet.core.wire import Cause, Json, NotSent, Outcome, Replied, Unknown
from toolvet.core.wire.revisions import LISTS
from toolvet.proxy.policy import replies
from toolvet.proxy.policy.assessed_call import AssessedCall, PinnedTool
from toolvet.proxy.policy.call import LOCAL_IDENTITY, PolicyCall, PolicyDecision, deny
from toolvet.proxy.policy.messages import find_ambiguity
from toolvet.proxy.policy.pins import build_pinned_tool, named_declarations
from toolvet.proxy.policy.simulation import PolicySimulation, simulate

_UNREPLAYABLE_GROUNDS = frozenset(
    {
        DecisionGround.SUSPENDED,
        DecisionGround.DOSSIER,
        DecisionGround.TASK,
        DecisionGround.SECRET,
        DecisionGround.MESSAGE,
        DecisionGround.PIN,
    }
)
_METHODS_WITHOUT_RULES = {"initialize", "ping", "server/discover", "logging/setLevel", "completion/complete", *LISTS}
_METHODS_WITHOUT_RULES |= {"resources/unsubscribe", "subscriptions/listen"}
_NO_POLICY_DECISION = PolicyDecision("allow", DecisionGround.DEFAULT, "there was no policy")
_PROXY_CALL_PREFIX = "toolvet-"


class ReportedDecision(Struct, frozen=True):
    """A decision as `trace replay` reports it."""

    effect: Effect
    ground: DecisionGround
    rule: str | None
    reason: str


class ReplayedCall(Struct, frozen=True, kw_only=True):
    """One recorded call, with its decision in the recording and its decision in the replay."""

    seq: int
    server: str
    method: str
    name: str
    arguments: Json
    identity: str
    recorded: ReportedDecision
    replayed: ReportedDecision
    differs: bool


def recorded_policy(path: Path) -> Policy:
    """Return the last policy that was in force in a trace."""
    loaded = [event for event in read(path) if isinstance(event, PolicyLoaded)]
    if not loaded:
        raise UsageError(f"{path} was recorded with no policy. Name one with -c FILE.")
    try:
        return msgspec.convert(loaded[-1].settings, Policy)
    except msgspec.ValidationError as error:
        raise UsageError(f"the policy in {path} cannot be read: {error}. Name one with -c FILE.") from None


def replay(path: Path, config: Config) -> Iterator[ReplayedCall]:
    now = [0.0]
    with simulate(config, lambda: now[0]) as simulation:
        replayer = _DecisionReplayer(simulation)
        for exchange in join_exchanges(read(path)):
            now[0] = exchange.request_event.time
            if replayed := replayer.replay_exchange(exchange):
                yield replayed


class _DecisionReplayer:
    """Feeds recorded exchanges to a simulated policy, and records their outcomes in the order in which they ended."""

    def __init__(self, simulation: PolicySimulation) -> None:
        self._simulation = simulation
        self._engine = simulation.engine
        self._tools: dict[tuple[str, str], PinnedTool] = {}
        self._decided: set[tuple[str | None, str | None]] = set()
        self._in_flight: list[tuple[float, int, AssessedCall, Outcome]] = []

    def replay_exchange(self, exchange: Exchange) -> ReplayedCall | None:
        request, opening = exchange.request, exchange.request_event
        self._record_outcomes_until(opening.time)
        self._record_tasks(exchange)
        if request.method == "tools/list":
            self._record_tools(exchange)
        if not self._needs_a_rule(exchange):
            return None
        decisions = [
            event for event in exchange.events if isinstance(event, PolicyDecided) and event.method == request.method
        ]
        first = decisions[0] if decisions else None
        identity = (first and first.identity) or opening.identity or LOCAL_IDENTITY
        caller = exchange.server, identity, first.claims if first else None
        call = PolicyCall.from_client_request(request, *caller)
        if opening.sender == "server":
            call = PolicyCall.from_server_request(request.method or "", request.params, *caller)
        recorded = _to_reported(_pick_main_decision(decisions) if decisions else _NO_POLICY_DECISION)
        replayed = _to_reported(self._decide(call, exchange, decisions))
        return ReplayedCall(
            seq=opening.seq,
            server=call.server,
            method=request.method or "",
            name=call.name,
            arguments=call.arguments,
            identity=identity,
            recorded=recorded,
            replayed=replayed,
            differs=recorded.effect != replayed.effect,
        )

    def _needs_a_rule(self, exchange: Exchange) -> bool:
        """Whether an exchange needs a decision. A later round of a call shares the decision of its first round."""
        request, opening = exchange.request, exchange.request_event
        if request.method in _METHODS_WITHOUT_RULES or (request.method or "").startswith("tasks/"):
            return False
        if (opening.call or "").startswith(_PROXY_CALL_PREFIX) or (opening.session, opening.call) in self._decided:
            return False
        if exchange.reached_server and exchange.reply and exchange.reply.result.get("resultType") == "input_required":
            self._decided.add((opening.session, opening.call))
        return True

    def _decide(self, call: PolicyCall, exchange: Exchange, decisions: list[PolicyDecided]) -> PolicyDecision:
        engine, first = self._engine, decisions[0] if decisions else None
        task_id = (first and first.task) or exchange.request_event.task or f"of-{call.identity}"
        task = engine.state.tasks.find(task_id) or engine.state.tasks.open(call.identity, None, task_id)
        tool = self._tools.get((call.server, call.name)) if call.subject == "tool" else None
        denial = None
        if first and first.effect == "deny" and first.ground in _UNREPLAYABLE_GROUNDS:
            denial = deny(first.ground, first.reason)
        elif problem := find_ambiguity(exchange.request):
            denial = deny(DecisionGround.MESSAGE, problem)
        assessed = engine.assess(call, task, tool, denial)
        if assessed.decision.effect == "deny":
            return assessed.decision
        if assessed.decision.effect == "ask" and not exchange.reached_server:
            return engine.check_limits(assessed) or assessed.decision
        return engine.admit(assessed) or self._simulate_send(assessed, exchange)

    def _simulate_send(self, assessed: AssessedCall, exchange: Exchange) -> PolicyDecision:
        reply, unanswered = exchange.original_reply or exchange.reply, exchange.unanswered
        outcome: Outcome = NotSent(Cause.CLOSED, "it was not sent in the recording")
        if unanswered or (exchange.reached_server and reply is None):
            outcome = (
                outcome if unanswered and unanswered.outcome == "not_sent" else Unknown(Cause.CLOSED, "no reply came")
            )
        elif reply and exchange.reached_server:
            outcome = Replied(reply)
        heapq.heappush(self._in_flight, (exchange.ended or float("inf"), exchange.request_event.seq, assessed, outcome))
        settings = self._engine.settings.replies
        return (
            replies.check(outcome.message, assessed.tool, settings) if isinstance(outcome, Replied) else None
        ) or assessed.decision

    def _record_outcomes_until(self, time: float) -> None:
        while self._in_flight and self._in_flight[0][0] <= time:
            _, _, assessed, outcome = heapq.heappop(self._in_flight)
            self._engine.record_outcome(assessed, outcome)
            if isinstance(outcome, Replied) and not replies.check(
                outcome.message, assessed.tool, self._engine.settings.replies
            ):
                self._engine.record_reply(assessed, outcome.message)

    def _record_tasks(self, exchange: Exchange) -> None:
        tasks = self._engine.state.tasks
        for event in exchange.events:
            if isinstance(event, TaskDescribed):
                known = tasks.open(event.identity, event.request, event.task).request or ""
                if added_request := (event.request or "").removeprefix(known).lstrip("\n"):
                    tasks.add_request(event.task, added_request)

    def _record_tools(self, exchange: Exchange) -> None:
        """Use the recorded declarations as pins. The recording shows whether they agreed with the lock of its day."""
        reply, server = exchange.original_reply or exchange.reply, exchange.server
        tools = reply.result.get("tools") if reply else None
        approval, locked = self._engine.state.dossier_approvals.get(server), self._simulation.locked.get(server)
        for name, declaration in named_declarations(tools if isinstance(tools, list) else ()):
            self._tools[server, name] = build_pinned_tool(name, declaration, locked, approval)


def _pick_main_decision(decisions: list[PolicyDecided]) -> PolicyDecided:
    """Pick the decision that represents a call.

    A call that was held counts as held, whatever the answer. A withheld reply counts as a refusal.
    """
    return decisions[-1] if decisions[-1].ground is DecisionGround.REPLY else decisions[0]


def _to_reported(decided: PolicyDecision | PolicyDecided) -> ReportedDecision:
    return ReportedDecision(decided.effect, decided.ground, decided.rule, decided.reason)
