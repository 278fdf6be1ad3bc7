"""Propose policy rules from an audit's dossier, and record the user's approval of the dossier.

The user's own rules are never changed. Rules are only added: for tools that no rule covers, for tools that the audit
caught misbehaving, and for tools that were approved as read-only and have since done more.
"""

import glob
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import msgspec

from toolvet.config import Config, resolve
from toolvet.config.editing import own_path
from toolvet.config.policy import Effect, Policy, Rule
from toolvet.contract import Inventory, Provenance, provenance
from toolvet.dossier import Dossier, Dossiers, Observation
from toolvet.errors import UsageError
from toolvet.policy import policy_file
from toolvet.policy.action import what_was_seen
from toolvet.policy.call import Subject
from toolvet.policy.pins import named
from toolvet.policy.rules import covers
from toolvet.policy.state import State
from toolvet.policy.state.endorsements import Endorsement
from toolvet.results import Severity
from toolvet.text import one_line
from toolvet.wire import Json
from toolvet.wire.hints import Hints

T = TypeVar("T")

_GROUPS: dict[str, tuple[Effect, str | None]] = {
    "reads": ("allow", None),
    "acts": ("ask", "the audit saw it do more than read"),
    "silent": ("ask", "it does not declare that it only reads"),
    "untested": ("ask", "the audit did not see what it does"),
    "lied": ("deny", "the audit caught it doing what it should not"),
}


class Ruling(NamedTuple):
    """The effect that is proposed for one tool, and the evidence for it."""

    tool: str
    effect: Effect
    evidence: str
    kept: tuple[str, ...] = ()
    """The user's rules that already cover the tool, and apply instead of `effect`."""


class Proposal(NamedTuple):
    """What approving a dossier would add to the policy, with warnings for the user."""

    dossier: Dossier
    rulings: list[Ruling]
    rules: list[Rule]
    """The rules to add to the policy."""
    notes: list[str]

    @property
    def text(self) -> str:
        return policy_file.as_yaml(self.rules)


def propose(config: Config, dossier: Dossier) -> Proposal:
    """Propose rules for a dossier's server. Raises `UsageError` if the dossier cannot be approved."""
    _require_fit(config, dossier)
    policy, server, inventory = config.policy or Policy(), dossier.server, _inventory(dossier)
    with State.of(config) as state:
        earlier = state.endorsements.get(server)
    rulings, groups = [], dict[str, list[str]]()
    for name, declaration in dict(named(inventory.tools)).items():
        group, evidence = _weigh(dossier, name, declaration)
        kept, effect = _covering(policy, server, "tool", name), _GROUPS[group][0]
        was_a_reader = earlier and name in earlier.observed and _only_read(earlier.observed[name])
        tightens = effect == "deny" or (effect == "ask" and was_a_reader and not _only_read(dossier.observation(name)))
        if not kept or (tightens and not any(rule.effect == effect and _is_plain(rule) for rule in kept.values())):
            groups.setdefault(group, []).append(f"{glob.escape(server)}/{glob.escape(name)}")
            kept = {}
        rulings.append(Ruling(name, effect, evidence, tuple(kept)))
    rules = [
        Rule(id=_free_id(policy, f"{server}-{group}"), effect=effect, tools=tuple(groups[group]), reason=reason)
        for group, (effect, reason) in _GROUPS.items()
        if group in groups
    ]
    return Proposal(dossier, rulings, [*rules, *_for_the_rest(policy, server, inventory)], [*_notes(config, dossier)])


def approve(config: Config, state: State, proposal: Proposal, *, by: str | None = None) -> Endorsement:
    """Add the proposed rules to the configuration, and then store the approval.

    Between the two steps, `require_dossier` refuses the server.
    """
    dossier, inventory = proposal.dossier, _inventory(proposal.dossier)
    policy_file.add(config, proposal.rules, dossier.server)
    endorsement = Endorsement(
        server=dossier.server,
        dossier=dossier.id,
        digest=dossier.digest,
        approved=state.storage.clock(),
        by=by,
        package=_package(dossier),
        server_info=inventory.server_info,
        instructions=inventory.instructions,
        tools=inventory.tools,
        observed={seen.tool: seen for seen in dossier.observed},
        needs=dossier.needs,
    )
    state.endorsements.put(endorsement)
    return endorsement


def revoke(state: State, server: str) -> Endorsement:
    return state.endorsements.revoke(server)


def _require_fit(config: Config, dossier: Dossier) -> None:
    own_path(config)
    if not Dossiers(config.data_folder).trace_is_intact(dossier):
        raise UsageError(f"the trace of dossier {dossier.id} is missing or was altered. Run `toolvet audit` again.")
    if not (dossier.inventory.get("tools") or dossier.inventory.get("resources") or dossier.inventory.get("prompts")):
        raise UsageError(f"the server listed nothing in dossier {dossier.id}, so there is nothing to approve.")
    if (present := str(provenance(resolve(config, dossier.server)))) != _package(dossier):
        raise UsageError(
            f'dossier {dossier.id} describes {one_line(_package(dossier))}, and "{dossier.server}" is now '
            f"{one_line(present)}. Run `toolvet audit` again."
        )


def _weigh(dossier: Dossier, tool: str, declaration: Json) -> tuple[str, str]:
    """Return the tool's key in `_GROUPS`, and the evidence in words."""
    for finding in dossier.findings:
        is_a_lie = finding.check == "audit.annotation_divergence" and finding.severity is not Severity.NOTE
        if finding.tool == tool and (is_a_lie or finding.severity is Severity.ERROR):
            return "lied", finding.message
    seen = dossier.observation(tool)
    if not _only_read(seen):
        return "acts" if seen and seen.effects else "untested", what_was_seen(seen)
    if not Hints.of(declaration).read_only:
        return "silent", f"{what_was_seen(seen)}, but it does not declare that"
    return "reads", what_was_seen(seen)


def _only_read(seen: Observation | None) -> bool:
    """Whether the audit saw a tool only read. It may start programs, since their effects are observed too."""
    return seen is not None and seen.exercised and seen.sensed and set(seen.effects) <= {"spawn"}


def _covering(policy: Policy, server: str, subject: Subject, name: str) -> dict[str, Rule]:
    rules = zip(policy.rule_ids(), policy.rules, strict=True)
    return {rule_id: rule for rule_id, rule in rules if covers(rule, server, subject, name)}


def _is_plain(rule: Rule) -> bool:
    return rule.when is None and rule.identities is None


def _for_the_rest(policy: Policy, server: str, inventory: Inventory) -> Iterator[Rule]:
    """Propose a rule that asks before resources and prompts are used, since an audit exercises neither."""
    everything, (effect, reason) = (f"{glob.escape(server)}/*",), _GROUPS["untested"]
    has_own = any(rule.resources or rule.prompts for rule in policy.rules if _names_server(rule, server))
    resources = everything if inventory.resources or inventory.templates else None
    prompts = everything if inventory.prompts else None
    if (resources or prompts) and not has_own:
        rule_id = _free_id(policy, f"{server}-content")
        yield Rule(id=rule_id, effect=effect, resources=resources, prompts=prompts, reason=reason)


def _names_server(rule: Rule, server: str) -> bool:
    return any(pattern.startswith(f"{server}/") for pattern in (*(rule.resources or ()), *(rule.prompts or ())))


def _free_id(policy: Policy, wanted: str) -> str:
    taken = set(policy.rule_ids())
    candidates = (wanted if number == 1 else f"{wanted}-{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _notes(config: Config, dossier: Dossier) -> Iterator[str]:
    for finding in dossier.findings:
        if finding.tool is None and finding.severity is Severity.ERROR:
            yield f"No rule can stop what the server did outside its calls: {finding.message}"
    if config.policy is None and (others := [name for name in config.servers if name != dossier.server]):
        yield f"With a policy, whatever no rule allows is denied. That includes these servers: {', '.join(others)}."
    if dossier.needs.hosts_from_arguments:
        yield (
            "The server's tools contact hosts that their arguments name. "
            "When confined, it reaches only the hosts under `sandbox.hosts`."
        )
    if fleeting := dossier.needs.fleeting:
        yield (
            f"The server keeps data in {one_line(fleeting[0])}. When confined, that data is lost each time it stops. "
            "Have it write to its workspace, or list it under `policy.unconfined`."
        )
    yield from dossier.caveats


def _inventory(dossier: Dossier) -> Inventory:
    return _typed(dossier, dossier.inventory, Inventory)


def _package(dossier: Dossier) -> str:
    return str(_typed(dossier, dossier.provenance, Provenance))


def _typed(dossier: Dossier, part: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(part, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"dossier {dossier.id} is damaged: {error}. Run `toolvet audit` again.") from None
