"""`policy check`: find rules that do not do what they seem to, and run the user's examples."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec import json

from toolvet.conditions import Condition, ConditionError
from toolvet.config import Config, matches
from toolvet.config.flow import Flow
from toolvet.config.policy import CALL_VARIABLES, Example, Policy, Rule
from toolvet.contract import Inventory
from toolvet.policy.call import LOCAL, Call, Subject
from toolvet.policy.pins import named
from toolvet.policy.rehearsal import Rehearsal, rehearse
from toolvet.policy.rules import covers, split_resource
from toolvet.results import Check, Reason, Report, Result, Severity
from toolvet.text import did_you_mean, one_line
from toolvet.wire import Json, as_object

_Thing = tuple[str, Subject, str]
_STRICTER = {"allow": ("ask", "deny"), "ask": ("deny",), "deny": ()}
_FIELD = re.compile(r"(?<![\w.\"'])args\.([A-Za-z_]\w*)\b(?!\s*\()")
_GLOB = re.compile(r"[*?[]")


def servers_to_ask(config: Config) -> list[str]:
    """List the servers whose tools neither the lock nor a dossier records."""
    with rehearse(config) as rehearsal:
        return [name for name in config.servers if rehearsal.declarations(name) is None]


def review(config: Config, listed: Mapping[str, Inventory]) -> Report:
    """Check the policy and run its examples. `listed` holds the lists just fetched from servers with no pin."""
    with rehearse(config) as rehearsal:
        rehearsal.listed = listed
        reviewer = _Reviewer(config, rehearsal)
        results = [*reviewer.rules(), *reviewer.settings()]
        results += [_try(rehearsal, example) for example in rehearsal.judge.policy.examples]
        unknown = [f'the tools of "{name}" are not known. Run `toolvet lock`' for name in reviewer.unknown]
        return Report(
            command="policy check",
            results=results,
            incomplete=unknown,
            sections={"policy": rehearsal.judge.rulebook.version},
        )


class _Reviewer:
    """Compares a policy's rules and settings with the servers, tools and prompts that are known."""

    def __init__(self, config: Config, rehearsal: Rehearsal) -> None:
        self._config = config
        self._policy: Policy = rehearsal.judge.policy
        self._rules = dict(zip(self._policy.rule_ids(), self._policy.rules, strict=True))
        declared = {name: rehearsal.declarations(name) for name in config.servers}
        self.unknown = [name for name, tools in declared.items() if tools is None]
        self._tools = {(server, name): tool for server, tools in declared.items() for name, tool in named(tools or ())}
        self._prompts = {server: rehearsal.prompts(server) for server in config.servers}

    def rules(self) -> Iterator[Result]:
        for rule_id, rule in self._rules.items():
            # A deny or ask rule that misses leaves a gap. An allow rule that misses only refuses more.
            severity = Severity.WARNING if rule.effect == "allow" else Severity.ERROR
            problems = [
                *(("matches_nothing", severity, problem) for problem in self._unmatched(rule)),
                *(("never_applies", Severity.WARNING, problem) for problem in self._overruled(rule)),
                *(("never_applies", severity, problem) for problem in self._never_holds(rule)),
            ]
            for check, gravity, problem in problems:
                yield Check(f"policy.{check}").finding(gravity, f'rule "{one_line(rule_id)}" {problem}')
            if not problems and (blind := [name for name in self.unknown if _may_name(rule, name)]):
                message = f'rule "{one_line(rule_id)}" names {", ".join(blind)}, whose tools are not known'
                yield Check("policy.rule").not_tested(Reason.EVIDENCE_MISSING, message)
            elif not problems:
                yield Check("policy.rule").no_finding(f'rule "{one_line(rule_id)}" can apply')

    def settings(self) -> Iterator[Result]:
        policy = self._policy
        problems = [f"`tools` {problem}" for pattern in policy.tools for problem in self._no_tool(pattern)]
        for total in policy.budgets.sums:
            problems += [f'sum "{total.id}" {problem}' for each in total.tools for problem in self._no_tool(each)]
        problems += self._flow(policy.flow) if policy.flow else []
        for key in ("require_dossier", "unconfined"):
            problems += [f"`{key}` {problem}" for name in getattr(policy, key) for problem in self._no_server(name)]
        for pattern, facts in policy.tools.items():
            for derived in filter(None, (facts.state_probe, facts.compensation)):
                other = f"{pattern.partition('/')[0]}/{derived.tool}"
                problems += [f'`tools` for "{pattern}" {problem}' for problem in self._no_tool(other)]
        for identity, settings in policy.identities.items():
            for server, variant in settings.variants.items():
                if server not in self._config.servers or variant not in self._config.servers[server].variants:
                    problems.append(
                        f'identity "{identity}" names the variant {server}: {variant}, which is not defined'
                    )
        return (Check("policy.matches_nothing").finding(Severity.ERROR, problem) for problem in problems)

    def _flow(self, flow: Flow) -> Iterator[str]:
        """Find misspelt tools and fields in the flow rules, which would silently leave a sink unguarded."""
        sources = [pattern for pattern in (*flow.untrusted, *flow.trusted, *flow.private) if ":" not in pattern]
        for pattern in (*sources, *(pattern for sink in flow.sinks for pattern in sink.tools)):
            yield from (f"`flow` {problem}" for problem in self._no_tool(pattern) if any(self._no_prompt(pattern)))
        for sink in flow.sinks:
            schemas = [tool.get("inputSchema") for key, tool in self._tools.items() if matches(sink.tools, *key)]
            taken = {name for schema in schemas for name in as_object(as_object(schema).get("properties"))}
            for name in (field.partition(".")[0] for field in (*sink.destinations, *sink.links, *sink.wording)):
                if schemas and all(map(_is_closed, schemas)) and name not in taken:
                    nearest = did_you_mean(name, taken)
                    yield f'`flow` names the argument "{name}", which no tool of its sink takes.{nearest}'

    def _unmatched(self, rule: Rule) -> Iterator[str]:
        problems = [problem for pattern in rule.servers or () for problem in self._no_server(pattern)]
        problems += [problem for pattern in rule.tools or () for problem in self._no_tool(pattern)]
        problems += [problem for each in rule.resources or () for problem in self._no_server(split_resource(each)[0])]
        problems += [problem for pattern in rule.prompts or () for problem in self._no_prompt(pattern)]
        yield from problems
        if not problems and rule.servers and rule.tools and not self.unknown and not self._covered(rule):
            yield "matches nothing: none of its tools is on one of its servers"

    def _no_server(self, pattern: str) -> Iterator[str]:
        if not any(fnmatchcase(server, pattern) for server in self._config.servers):
            yield f'matches no server with "{one_line(pattern)}".{did_you_mean(pattern, self._config.servers)}'

    def _no_tool(self, pattern: str) -> Iterator[str]:
        may_be_unknown = any(fnmatchcase(server, pattern.partition("/")[0]) for server in self.unknown)
        if not may_be_unknown and not any(matches([pattern], *tool) for tool in self._tools):
            nearest = did_you_mean(pattern, ("/".join(tool) for tool in self._tools))
            yield f'matches no tool with "{one_line(pattern)}".{nearest}'

    def _no_prompt(self, pattern: str) -> Iterator[str]:
        servers = [server for server in self._prompts if fnmatchcase(server, pattern.partition("/")[0])]
        if not any(
            (names := self._prompts[server]) is None or any(matches([pattern], server, name) for name in names)
            for server in servers
        ):
            yield f'matches no prompt with "{one_line(pattern)}".'

    def _covered(self, rule: Rule) -> list[_Thing]:
        """List the known tools and prompts that a rule covers.

        For a server whose tools are not known, a pattern with no wildcard counts as the tool that it names.
        """
        things: list[_Thing] = [(server, "tool", name) for server, name in self._tools]
        things += [(server, "prompt", name) for server, names in self._prompts.items() for name in names or ()]
        for server, _, name in (pattern.partition("/") for pattern in rule.tools or () if not _GLOB.search(pattern)):
            things += [(server, "tool", name)] if server in self.unknown else []
        return [thing for thing in things if covers(rule, *thing)]

    def _overruled(self, rule: Rule) -> Iterator[str]:
        if rule.resources or rule.methods or rule.server_requests or not (things := self._covered(rule)):
            return
        stronger = {name: other for name, other in self._rules.items() if _always_beats(other, rule)}
        beaten_by = [
            next((name for name, other in stronger.items() if covers(other, *thing)), None) for thing in things
        ]
        if all(beaten_by):
            names = ", ".join(f'"{one_line(name or "")}"' for name in dict.fromkeys(beaten_by))
            yield f"can never apply: whatever it covers is decided by {names}"

    def _never_holds(self, rule: Rule) -> Iterator[str]:
        if rule.when is None:
            return
        if _is_always_false(rule.when):
            yield "can never apply: its condition is always false"
        schemas = [self._tools.get((server, name), {}).get("inputSchema") for server, _, name in self._covered(rule)]
        if rule.tools and schemas and not (rule.prompts or rule.resources) and all(map(_is_closed, schemas)):
            fields = {name for schema in schemas for name in as_object(as_object(schema).get("properties"))}
            for name in sorted(set(_FIELD.findall(rule.when)) - fields):
                yield f"reads args.{name}, which none of its tools takes.{did_you_mean(name, fields)}"


def _may_name(rule: Rule, server: str) -> bool:
    return any(
        fnmatchcase(server, pattern.partition("/")[0]) for pattern in (*(rule.tools or ()), *(rule.prompts or ()))
    )


def _always_beats(other: Rule, rule: Rule) -> bool:
    same_people = other.identities is None or (rule.identities and set(rule.identities) <= set(other.identities))
    return other.effect in _STRICTER[rule.effect] and other.when in (None, rule.when) and bool(same_people)


def _is_always_false(source: str) -> bool:
    """Whether a condition is false for every call: it uses no value of the call, or a `false` overrides them."""
    try:
        condition = Condition(source, CALL_VARIABLES)
        return not condition.holds({}) and not re.search(r"\b(server|tool|name|identity|within|has|in)\b|\$\{", source)
    except ConditionError:
        return False


def _is_closed(schema: object) -> bool:
    """Whether a schema allows only the fields in its own `properties`."""
    members: Json = as_object(schema)
    widening = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "if"}
    return bool(members) and not members.get("additionalProperties") and widening.isdisjoint(members)


def _try(rehearsal: Rehearsal, example: Example) -> Result:
    subjects: dict[Subject, str | None] = {"tool": example.tool, "resource": example.resource, "prompt": example.prompt}
    subject, label = next((subject, label) for subject, label in subjects.items() if label)
    server, _, name = label.partition("/")
    verdict = rehearsal.explain(Call(server, subject, name, example.arguments, example.identity or LOCAL)).verdict
    check = Check("policy.example", server, name)
    decided = verdict.effect + (f' by rule "{verdict.rule}"' if verdict.rule else "")
    shown = f"{one_line(label)} {one_line(json.encode(example.arguments).decode(), 120)}"
    if verdict.effect == example.expect and example.rule in (None, verdict.rule):
        return check.no_finding(f"{shown}: {decided}, as expected")
    expected = example.expect + (f' by rule "{example.rule}"' if example.rule else "")
    because = f" ({verdict.reason})" if verdict.reason else ""
    return check.finding(Severity.ERROR, f"{shown}: expected {expected}, got {decided}{because}")
