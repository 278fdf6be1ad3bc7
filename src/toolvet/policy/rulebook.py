"""Compile one version of a policy.

Whatever depends only on who calls what is worked out once, as `CallRules`, so a call costs the same under two rules as
under two hundred.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec import structs, to_builtins

from toolvet.conditions import Condition, ConditionError, Expression
from toolvet.config import Config, expand, matches
from toolvet.config.policy import CALL_VARIABLES, UNDO_VARIABLES, DerivedCall, Policy, Sum, ToolFacts
from toolvet.config.variables import home_expanded
from toolvet.errors import UsageError
from toolvet.policy.call import Call, Subject, deny, digest_of
from toolvet.policy.rules import Clause, Clauses, concerns, covers
from toolvet.text import one_line
from toolvet.trace.policy_events import Ground
from toolvet.wire import Json

_MAX_PLANS = 10_000
_VARIABLE = re.compile(r"\$?\$\{[^{}]*\}")


class Plan(NamedTuple):
    """The parts of the policy that apply when one identity calls one tool, resource, prompt or method."""

    clauses: Clauses
    facts: ToolFacts
    sums: list[tuple[Sum, Expression]]


class Rulebook:
    """One version of a policy, compiled. Creating it raises `UsageError` if it uses a variable that is not set."""

    def __init__(self, config: Config, workspace: Path | None = None) -> None:
        if config.policy is None:
            raise UsageError("this configuration has no `policy`. Write one, or run `toolvet dossier approve`.")
        self.config = config
        self.policy: Policy = config.policy
        self.variables = config.variables(workspace)
        self._plans: dict[tuple[str, Subject, str, str], Plan] = {}
        self._compiled: dict[tuple[str, str], Condition] = {}
        sources = [rule.when for rule in self.policy.rules] + [total.of for total in self.policy.budgets.sums]
        filled = [self._compile(source, "", CALL_VARIABLES).source for source in sources if source is not None]
        self.version = digest_of([self.settings(), filled])[:16]

    def settings(self) -> Json:
        """Return the policy's settings that affect decisions. Its version is a hash over them."""
        approvals = structs.replace(self.policy.approvals, webhooks=(), command=())
        written: Json = to_builtins(structs.replace(self.policy, approvals=approvals, examples=()))
        return written

    def plan(self, server: str, subject: Subject, name: str, identity: str) -> Plan:
        key = server, subject, name, identity
        if plan := self._plans.get(key):
            return plan
        plan = Plan(self._clauses(*key), self._facts(server, name) if subject == "tool" else ToolFacts(), [])
        for total in self.policy.budgets.sums:
            if subject == "tool" and matches(total.tools, server, name):
                plan.sums.append((total, self._compile(total.of, server, CALL_VARIABLES)))
        if subject != "resource" and len(self._plans) < _MAX_PLANS:  # A URI's symlink can change between reads.
            self._plans[key] = plan
        return plan

    def variant_of(self, server: str, identity: str) -> str | None:
        """Return the server's variant that holds this identity's upstream credential, if there is one."""
        settings = self.policy.identities.get(identity)
        return settings.variants.get(server) if settings else None

    def derive(self, derived: DerivedCall, call: Call, result: object = None) -> Call:
        """Build the state probe or the compensation for a call. Raises `ConditionError`."""
        values = {"args": call.arguments, "result": result}
        arguments = {
            name: self._compile(source, call.server, UNDO_VARIABLES).evaluate(values)
            for name, source in derived.arguments.items()
        }
        return Call(call.server, "tool", derived.tool, to_builtins(arguments), call.identity)

    def _clauses(self, server: str, subject: Subject, name: str, identity: str) -> Clauses:
        clauses = []
        for rule_id, rule in zip(self.policy.rule_ids(), self.policy.rules, strict=True):
            try:
                if concerns(rule, identity) and covers(rule, server, subject, name):
                    condition = None if rule.when is None else self._compile(rule.when, server, CALL_VARIABLES)
                    clauses.append(Clause.of(rule_id, rule, condition))
            except ValueError as error:
                clauses.append(Clause(deny(Ground.ERROR, f"the URI cannot be judged: {error}", rule_id), None))
        return Clauses(clauses)

    def _facts(self, server: str, tool: str) -> ToolFacts:
        """Merge the entries of `policy.tools` that match a tool. For each key, the last match wins."""
        covering = [facts for pattern, facts in self.policy.tools.items() if matches([pattern], server, tool)]
        stated = (structs.asdict(facts).items() for facts in covering)
        return ToolFacts(**{key: value for items in stated for key, value in items if value is not None})

    def _compile(self, source: str, server: str, names: Collection[str]) -> Condition:
        if (source, server) not in self._compiled:
            try:
                filled = _VARIABLE.sub(self._fill, source)
                compiled = Condition(filled, names, folder=self.config.folder, working=self._working_folders(server))
            except (ConditionError, UsageError) as error:
                raise UsageError(f"policy: in `{one_line(source)}`: {error}") from None
            self._compiled[source, server] = compiled
        return self._compiled[source, server]

    def _fill(self, found: re.Match[str]) -> str:
        """Expand one variable reference, and escape the value so that a quote cannot end its CEL string."""
        return re.sub(r"""["'\\]""", r"\\\g<0>", expand(found[0], self.variables, may_be_empty=False))

    def _working_folders(self, name: str) -> list[Path]:
        """List the folders in which a server may run: its `cwd`, and its workspace when it is confined."""
        if (server := self.config.servers.get(name)) is None:
            return []
        written = [server.cwd, server.sandbox and server.sandbox.workspace]
        return [self.config.folder / home_expanded(expand(folder, self.variables)) for folder in written if folder]
