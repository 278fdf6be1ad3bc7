"""Propose policy rules from an audit's dossier, and record the user's approval of the dossier.

The user's own rules are never changed. Rules are only added: for tools that no rule covers, for tools that the audit
caught misbehaving, and for tools that were approved as read-only and have since done more.
"""

import glob
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from toolvet.audit.dossier import Dossier, DossierStore, Observation
from toolvet.audit.steering.remembered import recall_findings
from toolvet.audit.steering.results import is_steering_finding
from toolvet.config import Config, resolve
from toolvet.config.editing import require_config_path
from toolvet.config.policy import Effect, Policy, PolicyRule, ServerRequest, ToolSettings
from toolvet.core import places
from toolvet.core.errors import UsageError
from toolvet.core.results import Result, Severity
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.core.wire.hints import Hints
from toolvet.proxy.edits.review import EditReview
from toolvet.proxy.policy import policy_file
from toolvet.proxy.policy.call import CallSubject
from toolvet.proxy.policy.grants import granted_access
from toolvet.proxy.policy.held_call import describe_observation
from toolvet.proxy.policy.operation_grants import describe_limits
from toolvet.proxy.policy.pins import named_declarations
from toolvet.proxy.policy.reads_only import is_unfinished_reader, why_reads_only_fails
from toolvet.proxy.policy.rules import covers
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.policy.writes import appears_read_only, tool_may_write, was_seen_only_reading
from toolvet.servers.content.requests import GET_PROMPT, READ_RESOURCE, names_content
from toolvet.servers.inventory import Inventory
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.opening.confined import confined_data_folder
from toolvet.servers.operations import lets_caller_choose_operation
from toolvet.servers.provenance import Provenance, provenance

T = TypeVar("T")

_GROUPS: dict[str, tuple[Effect, str | None]] = {
    "reads": ("allow", None),
    "reads-only": ("allow", None),
    "acts": ("ask", "the audit saw it do more than read"),
    "silent": ("ask", "it does not declare that it only reads"),
    "declared-writes": ("ask", "the policy says that it writes"),
    "steerable": ("ask", "an argument can make it do what it should not"),
    "untested": ("ask", "the audit did not see what it does"),
    "lied": ("deny", "the audit caught it doing what it should not"),
}
# Roots and elicitation are safeguards of the user's own: they limit a server's folders, and let it ask before it acts.
_REQUEST_RULES: tuple[tuple[str, Effect, tuple[ServerRequest, ...], str | None], ...] = (
    ("questions", "allow", ("roots", "elicitation"), None),
    ("sampling", "ask", ("sampling",), "the server wants to use your model"),
)


class ProposedEffect(NamedTuple):
    """The effect that is proposed for one tool, and the evidence for it."""

    tool: str
    effect: Effect
    evidence: str
    kept: tuple[str, ...] = ()
    """The user's rules that already cover the tool, and apply instead of `effect`."""
    operations: tuple[str, ...] = ()
    """What the tool was seen to ask of services, writes first."""
    reads_only: bool = False


class Proposal(NamedTuple):
    """What approving a dossier would add to the policy, with warnings for the user."""

    dossier: Dossier
    effects: list[ProposedEffect]
    rules: list[PolicyRule]
    """The rules to add to the policy."""
    notes: list[str]
    access: ResourceNeeds
    """What the server gets when it is confined."""
    is_new_policy: bool = False

    @property
    def text(self) -> str:
        return policy_file.as_yaml(self.rules, self.is_new_policy)


def propose(config: Config, dossier: Dossier) -> Proposal:
    """Propose rules for a dossier's server. Raises `UsageError` if the dossier cannot be approved."""
    _require_approvable(config, dossier)
    policy, server, inventory = config.policy or Policy(), dossier.server, _read_inventory(dossier)
    with PolicyState.of(config) as state:
        previous = state.dossier_approvals.get(server)
    findings = [*dossier.findings, *recall_findings(config.data_folder, server)]
    steered = {finding.tool: finding for finding in findings if is_steering_finding(finding)}
    access = granted_access(config, dossier)
    # A rule that allows only reads limits requests, so it is not proposed for a server that changes the user's files.
    can_limit = why_reads_only_fails(access, server, policy) is None and not access.write
    effects, groups = [], dict[str, list[str]]()
    for name, declaration in dict(named_declarations(inventory.tools)).items():
        observation, settings = dossier.observation(name), policy.tool_settings(server, name)
        group, evidence = _classify_tool(dossier, name, declaration, settings, steered)
        if group == "untested" and can_limit and is_unfinished_reader(declaration, observation, settings):
            group, evidence = "reads-only", "seen only to read, but never to its end"
        kept, effect = covering_rules(policy, server, "tool", name), _GROUPS[group][0]
        was_read_only = previous and was_seen_only_reading(previous.observed.get(name))
        tightens = (
            effect == "deny"
            or group == "steerable"
            or (effect == "ask" and was_read_only and not was_seen_only_reading(observation))
        )
        if not kept or (
            tightens and not any(rule.effect == effect and is_unconditional(rule) for rule in kept.values())
        ):
            groups.setdefault(group, []).append(f"{glob.escape(server)}/{glob.escape(name)}")
            kept = {}
        operations = tuple(each.operation for each in observation.operations) if observation else ()
        effects.append(ProposedEffect(name, effect, evidence, tuple(kept), operations, group == "reads-only"))
    rules = [
        PolicyRule(
            id=unused_rule_id(policy, f"{server}-{group}"),
            effect=effect,
            tools=tuple(groups[group]),
            reads_only=group == "reads-only",
            reason=reason,
        )
        for group, (effect, reason) in _GROUPS.items()
        if group in groups
    ]
    rules += _propose_content_denial(policy, server, findings)
    return Proposal(
        dossier,
        effects,
        [*rules, *_propose_content_rule(policy, server, inventory), *_propose_request_rules(policy, server)],
        [
            *_collect_warnings(config, dossier),
            *(() if server in policy.unconfined else describe_limits(dossier, access)),
        ],
        access,
        is_new_policy=config.policy is None,
    )


def approve(config: Config, state: PolicyState, proposal: Proposal, *, by: str | None = None) -> DossierApproval:
    """Add the proposed rules to the configuration, and then store the approval.

    Between the two steps, `require_dossier` refuses the server.
    """
    dossier, inventory = proposal.dossier, _read_inventory(proposal.dossier)
    with EditReview(config).approving(dossier.server, proposal.rules):
        policy_file.add_rules(config, proposal.rules, dossier.server)
    approval = DossierApproval(
        server=dossier.server,
        dossier=dossier.id,
        digest=dossier.digest,
        approved=state.storage.clock(),
        by=by,
        package=_read_package(dossier),
        server_info=inventory.server_info,
        instructions=inventory.instructions,
        tools=inventory.tools,
        observed={observation.tool: observation for observation in dossier.observed},
        needs=proposal.access,
        code=dossier.code or None,
    )
    state.dossier_approvals.put(approval)
    return approval


def revoke(state: PolicyState, server: str, *, by: str | None = None) -> DossierApproval:
    return state.dossier_approvals.revoke(server, by)


def _require_approvable(config: Config, dossier: Dossier) -> None:
    require_config_path(config)
    if not DossierStore(config.data_folder).trace_is_intact(dossier):
        raise UsageError(f"the trace of dossier {dossier.id} is missing or was altered. Run `toolvet audit` again.")
    if not (dossier.inventory.get("tools") or dossier.inventory.get("resources") or dossier.inventory.get("prompts")):
        raise UsageError(f"the server listed nothing in dossier {dossier.id}, so there is nothing to approve.")
    if (current := str(provenance(resolve(config, dossier.server)))) != _read_package(dossier):
        raise UsageError(
            f'dossier {dossier.id} describes {one_line(_read_package(dossier))}, and "{dossier.server}" is now '
            f"{one_line(current)}. Run `toolvet audit` again."
        )


def _classify_tool(
    dossier: Dossier, tool: str, declaration: Json, settings: ToolSettings, steered: Mapping[str | None, Result]
) -> tuple[str, str]:
    """Return the tool's key in `_GROUPS`, and the evidence in words."""
    for finding in dossier.findings:
        contradicts_hints = finding.check == "audit.annotation_divergence" and finding.severity is not Severity.NOTE
        if finding.tool == tool and (contradicts_hints or finding.severity is Severity.ERROR):
            return "lied", finding.message
    if steering := steered.get(tool):
        return "lied" if steering.severity is Severity.ERROR else "steerable", steering.message
    observation = dossier.observation(tool)
    if not was_seen_only_reading(observation):
        return "acts" if _was_seen_acting(observation) else "untested", describe_observation(observation)
    if settings.read_only is False:
        return "declared-writes", f"{describe_observation(observation)}, but `policy.tools` says that it writes"
    if tool_may_write(
        settings, appears_read_only(declaration, observation) or _reads_service(declaration, observation)
    ):
        return "silent", f"{describe_observation(observation)}, but it does not declare that"
    return "reads", describe_observation(observation)


def _was_seen_acting(observation: Observation | None) -> bool:
    if observation is None:
        return False
    return bool(observation.doubts) or bool(
        {*observation.effects} - {"network"} if observation.service == "unknown" else observation.effects
    )


def _reads_service(declaration: Json, observation: Observation | None) -> bool:
    """Whether a tool with no hint about writing can be allowed on the evidence of its requests alone.

    A tool that only touches memory shows nothing, but one that wraps a service shows its work in what it asks for.
    """
    is_silent = Hints.of(declaration).stated.isdisjoint({"readOnlyHint", "destructiveHint"})
    reads = observation is not None and observation.service == "reads"
    return reads and is_silent and not lets_caller_choose_operation(declaration)


def covering_rules(policy: Policy, server: str, subject: CallSubject, name: str) -> dict[str, PolicyRule]:
    rules = zip(policy.rule_ids(), policy.rules, strict=True)
    return {rule_id: rule for rule_id, rule in rules if covers(rule, server, subject, name)}


def is_unconditional(rule: PolicyRule) -> bool:
    return rule.when is None and rule.identities is None


def _propose_content_rule(policy: Policy, server: str, inventory: Inventory) -> Iterator[PolicyRule]:
    """Propose a rule that asks before resources and prompts are used, since an audit reads only samples."""
    everything, (effect, reason) = (f"{glob.escape(server)}/*",), _GROUPS["untested"]
    has_user_rule = any(rule.resources or rule.prompts for rule in policy.rules if _names_server(rule, server))
    resources = everything if inventory.resources or inventory.templates else None
    prompts = everything if inventory.prompts else None
    if (resources or prompts) and not has_user_rule:
        rule_id = unused_rule_id(policy, f"{server}-content")
        yield PolicyRule(id=rule_id, effect=effect, resources=resources, prompts=prompts, reason=reason)


def _propose_content_denial(policy: Policy, server: str, findings: list[Result]) -> Iterator[PolicyRule]:
    """Propose a rule that denies the resources and prompts that misbehaved, unless a rule denies them already."""
    effect, reason = _GROUPS["lied"]
    denials = [rule for rule in policy.rules if rule.effect == effect and is_unconditional(rule)]
    names = sorted({finding.tool or "" for finding in findings if _condemns_content(finding)})
    # A rule has no templates, so each variable becomes a wildcard.
    uris = [re.sub(r"\{[^{}]*\}", "*", glob.escape(name)) for name in names if name.startswith(READ_RESOURCE)]
    resources = {f"{glob.escape(server)}/{uri.removeprefix(READ_RESOURCE)}" for uri in uris}
    prompts = {
        glob.escape(f"{server}/{name.removeprefix(GET_PROMPT)}") for name in names if name.startswith(GET_PROMPT)
    }
    resources -= {pattern for rule in denials for pattern in rule.resources or ()}
    prompts -= {pattern for rule in denials for pattern in rule.prompts or ()}
    if resources or prompts:
        yield PolicyRule(
            id=unused_rule_id(policy, f"{server}-content-lied"),
            effect=effect,
            resources=tuple(sorted(resources)) or None,
            prompts=tuple(sorted(prompts)) or None,
            reason=reason,
        )


def _condemns_content(finding: Result) -> bool:
    """Tell whether a finding is an error in what a resource or a prompt does. One that merely fails does no harm."""
    return finding.severity is Severity.ERROR and finding.check != "audit.content" and names_content(finding.tool or "")


def _propose_request_rules(policy: Policy, server: str) -> Iterator[PolicyRule]:
    """Propose rules for what a server may ask of the host, where the user has none. The audit offers it nothing."""
    for suffix, effect, requests, reason in _REQUEST_RULES:
        if uncovered := tuple(each for each in requests if not covering_rules(policy, server, "server_request", each)):
            rule_id, servers = unused_rule_id(policy, f"{server}-{suffix}"), (glob.escape(server),)
            yield PolicyRule(id=rule_id, effect=effect, servers=servers, server_requests=uncovered, reason=reason)


def _names_server(rule: PolicyRule, server: str) -> bool:
    return any(pattern.startswith(f"{server}/") for pattern in (*(rule.resources or ()), *(rule.prompts or ())))


def unused_rule_id(policy: Policy, wanted: str) -> str:
    taken = set(policy.rule_ids())
    candidates = (wanted if number == 1 else f"{wanted}-{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _collect_warnings(config: Config, dossier: Dossier) -> Iterator[str]:
    for finding in dossier.findings:
        if finding.tool is None and finding.severity is Severity.ERROR:
            yield f"No rule can stop what the server did outside its calls: {finding.message}"
        elif _condemns_content(finding):
            yield f"The reason to deny {one_line(finding.tool or '')}: {finding.message}"
    if config.policy is None and (others := [name for name in config.servers if name != dossier.server]):
        yield f"With a policy, whatever no rule allows is denied. That includes these servers: {', '.join(others)}."
    is_confined = config.policy is None or dossier.server not in config.policy.unconfined
    if is_confined and dossier.needs.hosts_from_arguments:
        yield (
            "The server's tools contact hosts that their arguments name. "
            "When confined, it reaches only the approved hosts. Add others under `sandbox.hosts`, and approve again."
        )
    if is_confined and (own_data := dossier.needs.own_data):
        yield (
            f"The server keeps data in {one_line(places.describe_for_user(own_data[-1]))}. When confined, it works on "
            "a private copy that starts with the data it has, and is kept in "
            f"{confined_data_folder(config, dossier.server)}."
        )
    yield from dossier.caveats


def _read_inventory(dossier: Dossier) -> Inventory:
    return _convert_section(dossier, dossier.inventory, Inventory)


def _read_package(dossier: Dossier) -> str:
    return str(_convert_section(dossier, dossier.provenance, Provenance))


def _convert_section(dossier: Dossier, section: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(section, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"dossier {dossier.id} is damaged: {error}. Run `toolvet audit` again.") from None
