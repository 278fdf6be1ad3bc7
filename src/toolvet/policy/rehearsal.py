"""Decide calls with no server and no effect on the real state, for `policy check`, `policy explain` and replays."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import structs

from toolvet.conditions import ConditionError
from toolvet.config import Config, known_secrets
from toolvet.contract import Inventory
from toolvet.policy.call import Call, Verdict, deny
from toolvet.policy.case import Tool
from toolvet.policy.judge import Judge
from toolvet.policy.pins import Pins, locked_servers, named
from toolvet.policy.rulebook import Rulebook
from toolvet.policy.rules import Clause
from toolvet.policy.state import State
from toolvet.trace import Masker
from toolvet.trace.policy_events import Ground
from toolvet.wire import Json


class Weighed(NamedTuple):
    """Whether one rule's condition holds for a call."""

    rule: str
    effect: str
    when: str | None
    holds: bool | None
    """None if the condition could not be evaluated."""
    error: str | None = None


class Explanation(NamedTuple):
    """The decision about a call, and the rules that led to it."""

    verdict: Verdict
    policy: str
    rules: list[Weighed]
    """Every rule that covers this call and this identity."""
    writes: bool
    validated: bool
    """Whether a lock or a dossier gave a schema for the arguments."""


class Rehearsal:
    """A policy engine on a temporary state, with what the lock and the dossiers record about each server."""

    def __init__(self, config: Config, judge: Judge) -> None:
        self.judge = judge
        self.locked = locked_servers(config)
        self.listed: Mapping[str, Inventory] = {}
        """The lists that were fetched from servers that have no pin."""
        self._config = config

    def pins(self, server: str) -> Pins:
        endorsement = self.judge.state.endorsements.get(server)
        return Pins(self._config, server, self.judge.masker, self.locked.get(server), endorsement)

    def declarations(self, server: str) -> list[Json] | None:
        """Return the server's tool declarations, or None if its tools are not known."""
        if endorsement := self.judge.state.endorsements.get(server):
            return [declaration for _, declaration in named(endorsement.tools)]
        if (locked := self.locked.get(server)) and locked.tools is not None:
            return list(locked.tools.values())
        return self.listed[server].tools if server in self.listed else None

    def prompts(self, server: str) -> list[str] | None:
        if (locked := self.locked.get(server)) and locked.prompts is not None:
            return list(locked.prompts)
        return [name for name, _ in named(self.listed[server].prompts)] if server in self.listed else None

    def explain(self, call: Call) -> Explanation:
        """Decide a call as if it were the first call of a fresh task."""
        judge, tool, refusal = self.judge, None, None
        if call.subject == "tool" and (declarations := self.declarations(call.server)) is not None:
            found = self.pins(call.server).check(declarations).get(call.name, "no tool of that name is pinned")
            tool, refusal = (found, None) if isinstance(found, Tool) else (None, deny(Ground.PIN, found))
        case = judge.assess(call, judge.state.tasks.open(call.identity), tool, refusal)
        verdict = case.verdict if case.verdict.effect == "deny" else judge.obstacle(case) or case.verdict
        clauses = judge.rulebook.plan(call.server, call.subject, call.name, call.identity).clauses.all
        weighed = [_weigh(clause, call) for clause in clauses]
        return Explanation(verdict, judge.rulebook.version, weighed, case.writes, tool is not None)


@contextmanager
def rehearse(config: Config, clock: Callable[[], float] = time.time) -> Iterator[Rehearsal]:
    """Open a simulation. Approved dossiers supply pins, but whether one is required or revoked is ignored."""
    rulebook = Rulebook(config)
    rulebook.policy = structs.replace(rulebook.policy, require_dossier=())
    with TemporaryDirectory(prefix="toolvet-") as folder, State.for_trial(config, Path(folder), clock) as state:
        for endorsement in state.endorsements.all():
            state.endorsements.put(structs.replace(endorsement, revoked=False))
        yield Rehearsal(config, Judge(rulebook, state, Masker(known_secrets(config))))


def _weigh(clause: Clause, call: Call) -> Weighed:
    verdict, condition = clause
    rule, when = verdict.rule or "", condition.source if condition else None
    try:
        return Weighed(rule, verdict.effect, when, condition is None or condition.holds(call.variables()))
    except ConditionError as error:
        return Weighed(rule, verdict.effect, when, None, str(error))
