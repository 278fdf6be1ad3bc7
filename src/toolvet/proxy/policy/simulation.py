"""Decide calls with no server and no effect on the real state, for `policy check`, `policy explain` and replays."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import structs

from toolvet.config import Config, known_secrets
from toolvet.core.conditions import ConditionError
from toolvet.core.trace import Masker
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Json
from toolvet.proxy.policy.assessed_call import PinnedTool
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision, deny
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.pins import Pins, locked_servers, named_declarations
from toolvet.proxy.policy.rules import CompiledRule
from toolvet.proxy.policy.state import PolicyState
from toolvet.servers.inventory import Inventory


class RuleEvaluation(NamedTuple):
    """Whether one rule's condition holds for a call."""

    rule: str
    effect: str
    when: str | None
    holds: bool | None
    """None if the condition could not be evaluated."""
    error: str | None = None


class Explanation(NamedTuple):
    """The decision about a call, and the rules that led to it."""

    decision: PolicyDecision
    policy: str
    rules: list[RuleEvaluation]
    """Every rule that covers this call and this identity."""
    writes: bool
    validated: bool
    """Whether a lock or a dossier gave a schema for the arguments."""


class PolicySimulation:
    """A policy engine on a temporary state, with what the lock and the dossiers record about each server."""

    def __init__(self, config: Config, engine: PolicyEngine) -> None:
        self.engine = engine
        self.locked = locked_servers(config)
        self.listed: Mapping[str, Inventory] = {}
        """The lists that were fetched from servers that have no pin."""
        self._config = config

    def pins(self, server: str) -> Pins:
        approval = self.engine.state.dossier_approvals.get(server)
        return Pins(self._config, server, self.engine.masker, self.locked.get(server), approval)

    def declarations(self, server: str) -> list[Json] | None:
        """Return the server's tool declarations, or None if its tools are not known."""
        if (approval := self.engine.state.dossier_approvals.get(server)) and not approval.is_signed:
            return [declaration for _, declaration in named_declarations(approval.tools)]
        if (locked := self.locked.get(server)) and locked.tools is not None:
            return list(locked.tools.values())
        return self.listed[server].tools if server in self.listed else None

    def prompts(self, server: str) -> list[str] | None:
        if (locked := self.locked.get(server)) and locked.prompts is not None:
            return list(locked.prompts)
        return [name for name, _ in named_declarations(self.listed[server].prompts)] if server in self.listed else None

    def explain(self, call: PolicyCall) -> Explanation:
        """Decide a call as if it were the first call of a fresh task."""
        engine, (tool, denial) = self.engine, self._find_tool(call)
        assessed = engine.assess(call, engine.state.tasks.open(call.identity), tool, denial)
        decision = (
            assessed.decision
            if assessed.decision.effect == "deny"
            else engine.check_limits(assessed) or assessed.decision
        )
        matching = engine.policy.rules_for(call.server, call.subject, call.name, call.identity).matching.all
        evaluations = [_evaluate_rule(compiled_rule, call) for compiled_rule in matching]
        return Explanation(decision, engine.policy.version, evaluations, assessed.is_write, tool is not None)

    def is_write(self, server: str, tool: str) -> bool:
        call = PolicyCall(server, "tool", tool, {})
        return self.engine.is_write(call, self._find_tool(call)[0])

    def _find_tool(self, call: PolicyCall) -> tuple[PinnedTool | None, PolicyDecision | None]:
        """Return a call's pinned tool or its denial. Both are None if the server's tools are not known."""
        if call.subject != "tool" or (declarations := self.declarations(call.server)) is None:
            return None, None
        found = self.pins(call.server).check(declarations).get(call.name, "no tool of that name is pinned")
        return (found, None) if isinstance(found, PinnedTool) else (None, deny(DecisionGround.PIN, found))


@contextmanager
def simulate(config: Config, clock: Callable[[], float] = time.time) -> Iterator[PolicySimulation]:
    """Open a simulation. Approved dossiers supply pins, but whether one is required or revoked is ignored."""
    policy = CompiledPolicy(config)
    policy.settings = structs.replace(policy.settings, require_dossier=())
    with TemporaryDirectory(prefix="toolvet-") as folder, PolicyState.for_trial(config, Path(folder), clock) as state:
        for approval in state.dossier_approvals.all():
            state.dossier_approvals.put(structs.replace(approval, revoked=False))
        yield PolicySimulation(config, PolicyEngine(policy, state, Masker(known_secrets(config))))


def _evaluate_rule(compiled_rule: CompiledRule, call: PolicyCall) -> RuleEvaluation:
    decision, condition = compiled_rule
    rule, when = decision.rule or "", condition.source if condition else None
    try:
        return RuleEvaluation(rule, decision.effect, when, condition is None or condition.holds(call.variables()))
    except ConditionError as error:
        return RuleEvaluation(rule, decision.effect, when, None, str(error))
