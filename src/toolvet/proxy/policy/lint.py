"""`policy check`: find rules that do not do what they seem to, and run the user's examples."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec import json

from toolvet.config import Config, matches_tool
from toolvet.config.flow import FlowSettings
from toolvet.config.policy import CALL_VARIABLES, Policy, PolicyExample, PolicyRule
from toolvet.core.conditions import Condition
from toolvet.core.conditions.expression import argument_fields
from toolvet.core.results import Check, Reason, Report, Result, Severity
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Json, as_object
from toolvet.proxy.policy.call import LOCAL_IDENTITY, STRICTNESS, CallSubject, PolicyCall
from toolvet.proxy.policy.pins import named_declarations
from toolvet.proxy.policy.rules import covers, split_resource
from toolvet.proxy.policy.simulation import PolicySimulation, simulate
from toolvet.servers.inventory import Inventory

_RuleTarget = tuple[str, CallSubject, str]
_GLOB = re.compile(r"[*?[]")


class PolicyReport(Report, kw_only=True):
    """The report of `toolvet policy check`."""

    command: str = "policy check"
    policy: str
    """The version of the policy that was checked."""


def unpinned_servers(config: Config) -> list[str]:
    """List the servers whose tools neither the lock nor a dossier records."""
    with simulate(config) as simulation:
        return [name for name in config.servers if simulation.declarations(name) is None]


def check_policy(config: Config, listed: Mapping[str, Inventory]) -> PolicyReport:
    """Check the policy and run its examples. `listed` holds the lists just fetched from servers with no pin."""
    with simulate(config) as simulation:
        simulation.listed = listed
        linter = _PolicyLinter(config, simulation)
        results = [*linter.check_rules(), *linter.check_settings()]
        results += [_run_example(simulation, example) for example in simulation.engine.settings.examples]
        unknown = [f'the tools of "{name}" are not known. Run `toolvet lock`' for name in linter.unknown_servers]
        return PolicyReport(results=results, incomplete=unknown, policy=simulation.engine.policy.version)


class _PolicyLinter:
    """Compares a policy's rules and settings with the servers, tools and prompts that are known."""

    def __init__(self, config: Config, simulation: PolicySimulation) -> None:
        self._config = config
        self._simulation = simulation
        self._policy: Policy = simulation.engine.settings
        self._rules = dict(zip(self._policy.rule_ids(), self._policy.rules, strict=True))
        declared = {name: simulation.declarations(name) for name in config.servers}
        self.unknown_servers = [name for name, tools in declared.items() if tools is None]
        self._tools = {
            (server, name): tool for server, tools in declared.items() for name, tool in named_declarations(tools or ())
        }
        self._prompts = {server: simulation.prompts(server) for server in config.servers}

    def check_rules(self) -> Iterator[Result]:
        for rule_id, rule in self._rules.items():
            # A deny or ask rule that misses leaves a gap. An allow rule that misses only refuses more.
            severity = Severity.WARNING if rule.effect == "allow" else Severity.ERROR
            problems = [
                *(("matches_nothing", severity, problem) for problem in self._check_patterns(rule)),
                *(("never_applies", Severity.WARNING, problem) for problem in self._check_overridden(rule)),
                *(("never_applies", severity, problem) for problem in self._check_condition(rule)),
            ]
            for check, level, problem in problems:
                yield Check(f"policy.{check}").finding(level, f'rule "{one_line(rule_id)}" {problem}')
            if not problems and (unknown := [name for name in self.unknown_servers if _may_match_server(rule, name)]):
                message = f'rule "{one_line(rule_id)}" names {", ".join(unknown)}, whose tools are not known'
                yield Check("policy.rule").not_tested(Reason.EVIDENCE_MISSING, message)
            elif not problems:
                yield Check("policy.rule").no_finding(f'rule "{one_line(rule_id)}" can apply')

    def check_settings(self) -> Iterator[Result]:
        policy = self._policy
        problems = [f"`tools` {problem}" for pattern in policy.tools for problem in self._check_tool(pattern)]
        for sum_budget in policy.budgets.sums:
            problems += [
                f'sum "{sum_budget.id}" {problem}' for each in sum_budget.tools for problem in self._check_tool(each)
            ]
        problems += self._check_flow(policy.flow) if policy.flow else []
        for key in ("require_dossier", "unconfined"):
            problems += [f"`{key}` {problem}" for name in getattr(policy, key) for problem in self._check_server(name)]
        for pattern, facts in policy.tools.items():
            for derived in filter(None, (facts.state_probe, facts.compensation)):
                other = f"{pattern.partition('/')[0]}/{derived.tool}"
                problems += [f'`tools` for "{pattern}" {problem}' for problem in self._check_tool(other)]
        problems += self._check_state_probes()
        for identity, settings in policy.identities.items():
            for server, variant in settings.variants.items():
                if server not in self._config.servers or variant not in self._config.servers[server].variants:
                    problems.append(
                        f'identity "{identity}" names the variant {server}: {variant}, which is not defined'
                    )
        return (Check("policy.matches_nothing").finding(Severity.ERROR, problem) for problem in problems)

    def _check_state_probes(self) -> Iterator[str]:
        """Find state probes that may write. The proxy does not send those, and refuses the calls that need them."""
        for server, name in self._tools:
            probe = self._policy.tool_settings(server, name).state_probe
            if probe and (server, probe.tool) in self._tools and self._simulation.is_write(server, probe.tool):
                yield (
                    f'the state probe of "{server}/{one_line(name)}" calls "{one_line(probe.tool)}", which is not '
                    "known to be read-only. If it is, give it `read_only: true` under `tools`."
                )

    def _check_flow(self, flow: FlowSettings) -> Iterator[str]:
        """Find misspelt tools and fields in the flow rules, which would silently leave a sink unguarded."""
        sources = [pattern for pattern in (*flow.untrusted, *flow.trusted, *flow.private) if ":" not in pattern]
        for pattern in (*sources, *(pattern for sink in flow.sinks for pattern in sink.tools)):
            yield from (
                f"`flow` {problem}" for problem in self._check_tool(pattern) if any(self._check_prompt(pattern))
            )
        for sink in flow.sinks:
            schemas = [tool.get("inputSchema") for key, tool in self._tools.items() if matches_tool(sink.tools, *key)]
            accepted = {name for schema in schemas for name in as_object(as_object(schema).get("properties"))}
            for name in (field.partition(".")[0] for field in (*sink.destinations, *sink.links, *sink.wording)):
                if schemas and all(map(_is_closed, schemas)) and name not in accepted:
                    hint = did_you_mean(name, accepted)
                    yield f'`flow` names the argument "{name}", which no tool of its sink takes.{hint}'

    def _check_patterns(self, rule: PolicyRule) -> Iterator[str]:
        problems = [problem for pattern in rule.servers or () for problem in self._check_server(pattern)]
        problems += [problem for pattern in rule.tools or () for problem in self._check_tool(pattern)]
        problems += [
            problem for each in rule.resources or () for problem in self._check_server(split_resource(each)[0])
        ]
        problems += [problem for pattern in rule.prompts or () for problem in self._check_prompt(pattern)]
        yield from problems
        if (
            not problems
            and rule.servers
            and rule.tools
            and not self.unknown_servers
            and not self._covered_targets(rule)
        ):
            yield "matches nothing: none of its tools is on one of its servers"

    def _check_server(self, pattern: str) -> Iterator[str]:
        if not any(fnmatchcase(server, pattern) for server in self._config.servers):
            yield f'matches no server with "{one_line(pattern)}".{did_you_mean(pattern, self._config.servers)}'

    def _check_tool(self, pattern: str) -> Iterator[str]:
        may_be_unknown = any(fnmatchcase(server, pattern.partition("/")[0]) for server in self.unknown_servers)
        if not may_be_unknown and not any(matches_tool([pattern], *tool) for tool in self._tools):
            hint = did_you_mean(pattern, ("/".join(tool) for tool in self._tools))
            yield f'matches no tool with "{one_line(pattern)}".{hint}'

    def _check_prompt(self, pattern: str) -> Iterator[str]:
        servers = [server for server in self._prompts if fnmatchcase(server, pattern.partition("/")[0])]
        if not any(
            (names := self._prompts[server]) is None or any(matches_tool([pattern], server, name) for name in names)
            for server in servers
        ):
            yield f'matches no prompt with "{one_line(pattern)}".'

    def _covered_targets(self, rule: PolicyRule) -> list[_RuleTarget]:
        """List the known tools and prompts that a rule covers.

        For a server whose tools are not known, a pattern with no wildcard counts as the tool that it names.
        """
        targets: list[_RuleTarget] = [(server, "tool", name) for server, name in self._tools]
        targets += [(server, "prompt", name) for server, names in self._prompts.items() for name in names or ()]
        for server, _, name in (pattern.partition("/") for pattern in rule.tools or () if not _GLOB.search(pattern)):
            targets += [(server, "tool", name)] if server in self.unknown_servers else []
        return [target for target in targets if covers(rule, *target)]

    def _check_overridden(self, rule: PolicyRule) -> Iterator[str]:
        if rule.resources or rule.methods or rule.server_requests or not (targets := self._covered_targets(rule)):
            return
        stricter = {name: other for name, other in self._rules.items() if _always_overrides(other, rule)}
        overridden_by = [
            next((name for name, other in stricter.items() if covers(other, *target)), None) for target in targets
        ]
        if all(overridden_by):
            names = ", ".join(f'"{one_line(name or "")}"' for name in dict.fromkeys(overridden_by))
            yield f"can never apply: whatever it covers is decided by {names}"

    def _check_condition(self, rule: PolicyRule) -> Iterator[str]:
        if rule.when is None:
            return
        if _is_always_false(rule.when):
            yield "can never apply: its condition is always false"
        schemas = [
            self._tools.get((server, name), {}).get("inputSchema") for server, _, name in self._covered_targets(rule)
        ]
        if rule.tools and schemas and not (rule.prompts or rule.resources) and all(map(_is_closed, schemas)):
            fields = {name for schema in schemas for name in as_object(as_object(schema).get("properties"))}
            for name in sorted(argument_fields(rule.when) - fields):
                yield f"reads args.{name}, which none of its tools takes.{did_you_mean(name, fields)}"


def _may_match_server(rule: PolicyRule, server: str) -> bool:
    return any(
        fnmatchcase(server, pattern.partition("/")[0]) for pattern in (*(rule.tools or ()), *(rule.prompts or ()))
    )


def _always_overrides(other: PolicyRule, rule: PolicyRule) -> bool:
    covers_identities = other.identities is None or (rule.identities and set(rule.identities) <= set(other.identities))
    is_stricter = STRICTNESS[other.effect] > STRICTNESS[rule.effect]
    return is_stricter and other.when in (None, rule.when) and bool(covers_identities)


def _is_always_false(source: str) -> bool:
    """Whether a condition is false for every call. One with a `${VARIABLE}` may be true on another machine."""
    return "${" not in source and Condition(source, CALL_VARIABLES).is_always_false()


def _is_closed(schema: object) -> bool:
    """Whether a schema allows only the fields in its own `properties`."""
    members: Json = as_object(schema)
    widening = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "if"}
    return bool(members) and not members.get("additionalProperties") and widening.isdisjoint(members)


def _run_example(simulation: PolicySimulation, example: PolicyExample) -> Result:
    subjects: dict[CallSubject, str | None] = {
        "tool": example.tool,
        "resource": example.resource,
        "prompt": example.prompt,
    }
    subject, label = next((subject, label) for subject, label in subjects.items() if label)
    server, _, name = label.partition("/")
    decision = simulation.explain(
        PolicyCall(server, subject, name, example.arguments, example.identity or LOCAL_IDENTITY, example.claims)
    ).decision
    check = Check("policy.example", server, name)
    actual = decision.effect + (f' by rule "{decision.rule}"' if decision.rule else "")
    call_text = f"{one_line(label)} {one_line(json.encode(example.arguments).decode(), 120)}"
    if decision.effect == example.expect and example.rule in (None, decision.rule):
        return check.no_finding(f"{call_text}: {actual}, as expected")
    expected = example.expect + (f' by rule "{example.rule}"' if example.rule else "")
    reason = f" ({decision.reason})" if decision.reason else ""
    return check.finding(Severity.ERROR, f"{call_text}: expected {expected}, got {actual}{reason}")
