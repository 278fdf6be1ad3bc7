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
from toolvet.errors import UsageError
from toolvet.policy import replies
from toolvet.policy.call import LOCAL, Call, Verdict, deny
from toolvet.policy.case import Case, Tool
from toolvet.policy.messages import oddity
from toolvet.policy.pins import named, tool_of
from toolvet.policy.rehearsal import Rehearsal, rehearse
from toolvet.trace import Exchange, exchanges, read
from toolvet.trace.policy_events import Decided, Ground, PolicyLoaded, TaskSeen
from toolvet.wire import Cause, Json, NotSent, Outcome, Replied, Unknown
from toolvet.wire.revisions import LISTS

_OF_THE_MOMENT = frozenset({Ground.SUSPENDED, Ground.DOSSIER, Ground.TASK, Ground.SECRET, Ground.MESSAGE, Ground.PIN})
_HOUSEKEEPING = {"initialize", "ping", "server/discover", "logging/setLevel", "completion/complete", *LISTS}
_HOUSEKEEPING |= {"resources/unsubscribe", "subscriptions/listen"}
_RELAYED = Verdict("allow", Ground.DEFAULT, "there was no policy")
_OWN_CALL = "toolvet-"


class Decision(Struct, frozen=True):
    """A decision as `trace replay` reports it."""

    effect: Effect
    ground: Ground
    rule: str | None
    reason: str


class Replayed(Struct, frozen=True, kw_only=True):
    """One recorded call, with its decision in the recording and its decision in the replay."""

    seq: int
    server: str
    method: str
    name: str
    arguments: Json
    identity: str
    recorded: Decision
    replayed: Decision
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


def replay(path: Path, config: Config) -> Iterator[Replayed]:
    now = [0.0]
    with rehearse(config, lambda: now[0]) as rehearsal:
        player = _Player(rehearsal)
        for exchange in exchanges(read(path)):
            now[0] = exchange.opening.time
            if replayed := player.take(exchange):
                yield replayed


class _Player:
    """Feeds recorded exchanges to a simulated policy, and records their outcomes in the order in which they ended."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._judge = rehearsal.judge
        self._tools: dict[tuple[str, str], Tool] = {}
        self._decided: set[tuple[str | None, str | None]] = set()
        self._under_way: list[tuple[float, int, Case, Outcome]] = []

    def take(self, exchange: Exchange) -> Replayed | None:
        request, opening = exchange.request, exchange.opening
        self._settle_until(opening.time)
        self._note_tasks(exchange)
        if request.method == "tools/list":
            self._note_tools(exchange)
        if not self._needs_a_rule(exchange):
            return None
        decisions = [
            event for event in exchange.events if isinstance(event, Decided) and event.method == request.method
        ]
        first = decisions[0] if decisions else None
        identity = (first and first.identity) or opening.identity or LOCAL
        call = Call.of(request, exchange.server, identity)
        if opening.sender == "server":
            call = Call.of_server(request.method or "", request.params, exchange.server, identity)
        then = _decision(_summary(decisions) if decisions else _RELAYED)
        again = _decision(self._decide(call, exchange, decisions))
        return Replayed(
            seq=opening.seq,
            server=call.server,
            method=request.method or "",
            name=call.name,
            arguments=call.arguments,
            identity=identity,
            recorded=then,
            replayed=again,
            differs=then.effect != again.effect,
        )

    def _needs_a_rule(self, exchange: Exchange) -> bool:
        """Whether an exchange needs a decision. A later round of a call shares the decision of its first round."""
        request, opening = exchange.request, exchange.opening
        if request.method in _HOUSEKEEPING or (request.method or "").startswith("tasks/"):
            return False
        if (opening.call or "").startswith(_OWN_CALL) or (opening.session, opening.call) in self._decided:
            return False
        if exchange.reply and exchange.reply.result.get("resultType") == "input_required":
            self._decided.add((opening.session, opening.call))
        return True

    def _decide(self, call: Call, exchange: Exchange, decisions: list[Decided]) -> Verdict:
        judge, first = self._judge, decisions[0] if decisions else None
        task_id = (first and first.task) or exchange.opening.task or f"of-{call.identity}"
        task = judge.state.tasks.find(task_id) or judge.state.tasks.open(call.identity, None, task_id)
        tool = self._tools.get((call.server, call.name)) if call.subject == "tool" else None
        refusal = None
        if first and first.effect == "deny" and first.ground in _OF_THE_MOMENT:
            refusal = deny(first.ground, first.reason)
        elif problem := oddity(exchange.request):
            refusal = deny(Ground.MESSAGE, problem)
        case = judge.assess(call, task, tool, refusal)
        if case.verdict.effect == "deny":
            return case.verdict
        if case.verdict.effect == "ask" and not exchange.reached_server:
            return judge.obstacle(case) or case.verdict
        return judge.admit(case) or self._send(case, exchange)

    def _send(self, case: Case, exchange: Exchange) -> Verdict:
        reply, lost = exchange.original_reply or exchange.reply, exchange.unanswered
        outcome: Outcome = NotSent(Cause.CLOSED, "it was not sent in the recording")
        if lost or (exchange.reached_server and reply is None):
            outcome = outcome if lost and lost.outcome == "not_sent" else Unknown(Cause.CLOSED, "no reply came")
        elif reply and exchange.reached_server:
            outcome = Replied(reply)
        heapq.heappush(self._under_way, (exchange.ended or float("inf"), exchange.opening.seq, case, outcome))
        settings = self._judge.policy.replies
        return (
            replies.objection(outcome.message, case.tool, settings) if isinstance(outcome, Replied) else None
        ) or case.verdict

    def _settle_until(self, time: float) -> None:
        while self._under_way and self._under_way[0][0] <= time:
            _, _, case, outcome = heapq.heappop(self._under_way)
            self._judge.settle(case, outcome)
            if isinstance(outcome, Replied) and not replies.objection(
                outcome.message, case.tool, self._judge.policy.replies
            ):
                self._judge.deliver(case, outcome.message)

    def _note_tasks(self, exchange: Exchange) -> None:
        tasks = self._judge.state.tasks
        for seen in exchange.events:
            if isinstance(seen, TaskSeen):
                known = tasks.open(seen.identity, seen.request, seen.task).request or ""
                if later := (seen.request or "").removeprefix(known).lstrip("\n"):
                    tasks.add_request(seen.task, later)

    def _note_tools(self, exchange: Exchange) -> None:
        """Use the recorded declarations as pins. The recording shows whether they agreed with the lock of its day."""
        reply, server = exchange.original_reply or exchange.reply, exchange.server
        tools = reply.result.get("tools") if reply else None
        endorsement, locked = self._judge.state.endorsements.get(server), self._rehearsal.locked.get(server)
        for name, declaration in named(tools if isinstance(tools, list) else ()):
            self._tools[server, name] = tool_of(name, declaration, locked, endorsement)


def _summary(decisions: list[Decided]) -> Decided:
    """Pick the decision that represents a call.

    A call that was held counts as held, whatever the answer. A withheld reply counts as a refusal.
    """
    return decisions[-1] if decisions[-1].ground is Ground.REPLY else decisions[0]


def _decision(decided: Verdict | Decided) -> Decision:
    return Decision(decided.effect, decided.ground, decided.rule, decided.reason)
