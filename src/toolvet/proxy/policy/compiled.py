"""Compile one version of a policy.

Whatever depends only on who calls what is worked out once, as `CallRules`, so a call costs the same under two rules as
under two hundred.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import structs, to_builtins

from toolvet.config import Config, expand, matches_tool
from toolvet.config.base_policy import is_base_rule, load_base_policy, strictest_budgets
from toolvet.config.policy import (
    CALL_VARIABLES,
    DERIVED_CALL_VARIABLES,
    Budgets,
    DerivedCall,
    Policy,
    PolicyRule,
    SumBudget,
    ToolSettings,
)
from toolvet.config.variables import expand_home
from toolvet.core.conditions import Condition, ConditionError, Expression
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Json
from toolvet.proxy.policy.call import CallSubject, PolicyCall, PolicyDecision, deny, digest_of
from toolvet.proxy.policy.rules import (
    ALLOW_ALL,
    CompiledRule,
    MatchingRules,
    RulesUnderBasePolicy,
    covers,
    covers_identity,
    uri_patterns,
)
from toolvet.proxy.policy.uri_templates import example_uri

_MAX_CACHED_CALLS = 10_000
_VARIABLE = re.compile(r"\$?\$\{[^{}]*\}")


class CallRules(NamedTuple):
    """The parts of the policy that apply when one identity calls one tool, resource, prompt or method."""

    matching: MatchingRules
    facts: ToolSettings
    sums: list[tuple[SumBudget, Expression]]


class CompiledPolicy:
    """One version of a project's policy and of the base policy, compiled.

    Creating it raises `UsageError` if either uses a variable that is not set.
    """

    def __init__(self, config: Config, workspace: Path | None = None) -> None:
        self.base = base = load_base_policy()
        if config.policy is None and base is None:
            raise UsageError("this configuration has no `policy`. Write one, or run `toolvet dossier approve`.")
        self.config = config
        self.is_base_only = config.policy is None
        """Whether the project has no policy, so that a call passes unless the base policy names it."""
        self.settings = config.policy or Policy()
        self.budgets, self.task_idle_s = self.settings.budgets, self.settings.task_idle_s
        if base and config.policy is None:
            self.settings = Policy(approvals=next(reversed(base.files.values())).approvals)
            self.task_idle_s = base.task_idle_s
        if base and base.budgets != Budgets():
            # The base policy's writes are counted apart, since the project can say that a tool only reads.
            self.budgets = strictest_budgets([self.budgets, structs.replace(base.budgets, writes=None)])
            self.task_idle_s = max(self.task_idle_s, base.task_idle_s)
        self.base_writes = base.budgets.writes if base else None
        self.variables = config.variables(workspace)
        self._call_rules: dict[tuple[str, CallSubject, str, str], CallRules] = {}
        self._conditions: dict[tuple[str, str, tuple[str, ...]], Condition] = {}
        sources = [rule.when for rule in (*self.settings.rules, *(base.rules if base else ()))]
        sources += [sum_budget.of for sum_budget in self.budgets.sums]
        expanded = [self._compile(source, "", CALL_VARIABLES).source for source in sources if source is not None]
        self._claim_conditions = " ".join(source for source in expanded if "claims" in source)
        self.asks_in_host = any(each.ask_in_host for each in (self.settings, *(base.files.values() if base else ())))
        base_settings = [base.rules, base.budgets] if base else []
        self.version = digest_of([self.versioned_settings(), expanded, *base_settings])[:16]

    def versioned_settings(self) -> Json:
        """Return the policy's settings that affect decisions. Its version is a hash over them."""
        approvals = structs.replace(self.settings.approvals, webhooks=(), command=())
        configured: Json = to_builtins(structs.replace(self.settings, approvals=approvals, examples=()))
        return configured

    def rules_for(self, server: str, subject: CallSubject, name: str, identity: str) -> CallRules:
        key = server, subject, name, identity
        if rules := self._call_rules.get(key):
            return rules
        rules = CallRules(
            self._match_rules(*key),
            self.settings.tool_settings(server, name) if subject == "tool" else ToolSettings(),
            [],
        )
        for sum_budget in self.budgets.sums:
            if subject == "tool" and matches_tool(sum_budget.tools, server, name):
                rules.sums.append((sum_budget, self._compile(sum_budget.of, server, CALL_VARIABLES)))
        # The rules for a URI are never cached, because a symlink in it can change between reads.
        if subject != "resource" and len(self._call_rules) < _MAX_CACHED_CALLS:
            self._call_rules[key] = rules
        return rules

    def may_pass(self, server: str, subject: CallSubject, name: str, identity: str, claims: Json | None) -> bool:
        """Whether this caller could be allowed to use an item. `claims` is None where they are not known."""
        caller = None if claims is None else {"identity": identity, "claims": claims}
        return self.rules_for(server, subject, name, identity).matching.may_pass(caller)

    def may_use_template(self, server: str, template: str, identity: str, claims: Json | None = None) -> bool:
        """Whether a resource template can produce some URI that this identity could be allowed to read."""
        patterns = (
            each for rule in self.settings.rules if rule.effect != "deny" for each in uri_patterns(rule, server)
        )
        examples = (example_uri(template, pattern) for pattern in ("*", *patterns))
        return any(self.may_pass(server, "resource", uri, identity, claims) for uri in examples if uri)

    def decide_by_base(self, call: PolicyCall) -> PolicyDecision:
        """Decide a call that the project's rules do not judge, such as a state probe, by the base policy alone."""
        return self._under_base_policy(ALLOW_ALL, call.server, call.subject, call.name, call.identity).decide(call)

    def named_claims(self, claims: Json) -> Json | None:
        """Return the claims that a decision can depend on. The others may be personal, and are not recorded."""
        return {name: value for name, value in claims.items() if name in self._claim_conditions} or None

    def request_expiry_s(self, rule: str | None) -> float:
        """Return how long a rule's request and its grant last. For a base policy's, a project can only shorten that."""
        bases = self.base.files.values() if self.base and is_base_rule(rule) else ()
        return min(each.approvals.expires_s for each in (self.settings, *bases))

    def variant_of(self, server: str, identity: str) -> str | None:
        """Return the server's variant that holds this identity's upstream credential, if there is one."""
        settings = self.settings.identities.get(identity)
        return settings.variants.get(server) if settings else None

    def derive_call(self, derived: DerivedCall, call: PolicyCall, result: object = None) -> PolicyCall:
        """Build the state probe or the compensation for a call. Raises `ConditionError`."""
        values = {"args": call.arguments, "result": result}
        arguments = {
            name: self._compile(source, call.server, DERIVED_CALL_VARIABLES).evaluate(values)
            for name, source in derived.arguments.items()
        }
        return PolicyCall(call.server, "tool", derived.tool, to_builtins(arguments), call.identity, call.claims)

    def _match_rules(self, server: str, subject: CallSubject, name: str, identity: str) -> MatchingRules:
        rules, key = zip(self.settings.rule_ids(), self.settings.rules, strict=True), (server, subject, name, identity)
        return self._under_base_policy(ALLOW_ALL if self.is_base_only else self._select(rules, *key), *key)

    def _under_base_policy(
        self, project: MatchingRules, server: str, subject: CallSubject, name: str, identity: str
    ) -> MatchingRules:
        rules = [(rule.id or "", rule) for rule in self.base.rules] if self.base else []
        base = self._select(rules, server, subject, name, identity)
        return RulesUnderBasePolicy(project, base) if base.all else project

    def _select(
        self, rules: Iterable[tuple[str, PolicyRule]], server: str, subject: CallSubject, name: str, identity: str
    ) -> MatchingRules:
        matching = []
        for rule_id, rule in rules:
            try:
                if covers_identity(rule, identity) and covers(rule, server, subject, name):
                    condition = None if rule.when is None else self._compile(rule.when, server, CALL_VARIABLES)
                    matching.append(CompiledRule.of(rule_id, rule, condition))
            except ValueError as error:
                matching.append(
                    CompiledRule(deny(DecisionGround.ERROR, f"the URI cannot be judged: {error}", rule_id), None)
                )
        return MatchingRules(matching)

    def _compile(self, source: str, server: str, names: tuple[str, ...]) -> Condition:
        if (key := (source, server, names)) not in self._conditions:
            try:
                expanded = _VARIABLE.sub(self._expand_variable, source)
                compiled = Condition(
                    expanded, names, folder=self.config.folder, working_folders=self._working_folders(server)
                )
            except (ConditionError, UsageError) as error:
                raise UsageError(f"policy: in `{one_line(source)}`: {error}") from None
            self._conditions[key] = compiled
        return self._conditions[key]

    def _expand_variable(self, reference: re.Match[str]) -> str:
        """Expand one variable reference, and escape the value so that a quote cannot end its CEL string."""
        return re.sub(r"""["'\\]""", r"\\\g<0>", expand(reference[0], self.variables, may_be_empty=False))

    def _working_folders(self, name: str) -> list[Path]:
        """List the folders in which a server may run: its `cwd`, and its workspace when it is confined."""
        if (server := self.config.servers.get(name)) is None:
            return []
        configured = [server.cwd, server.sandbox and server.sandbox.workspace]
        return [self.config.folder / expand_home(expand(folder, self.variables)) for folder in configured if folder]
