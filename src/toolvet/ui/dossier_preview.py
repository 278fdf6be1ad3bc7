"""What approving a dossier would change, worked out by the code that then changes it."""

import difflib
from hashlib import sha256
from typing import NamedTuple

from msgspec import json, structs

from toolvet.audit.dossier import Dossier
from toolvet.config import Config, known_secrets
from toolvet.config.policy import Policy, PolicyRule
from toolvet.core.trace import Masker
from toolvet.proxy.policy import policy_file
from toolvet.proxy.policy.call import STRICTNESS
from toolvet.proxy.policy.proposal import Proposal, covering_rules, is_unconditional, propose
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval


class RuleInEffect(NamedTuple):
    """One way in which a policy can decide a tool's calls."""

    effect: str
    detail: str


class ApprovalPreview(NamedTuple):
    """A proposal, with the edit of the configuration that approving it makes."""

    proposal: Proposal
    policy: Policy
    """The policy as it would be afterwards."""
    diff: str
    stamp: str
    """A hash of all that the decision rests on. Approving needs the stamp of the preview that the user saw."""


def preview_approval(config: Config, dossier: Dossier, current: DossierApproval | None) -> ApprovalPreview:
    """Raises `UsageError` if the dossier cannot be approved, or the configuration cannot be edited."""
    proposal, policy = propose(config, dossier), config.policy or Policy()
    before, after = policy_file.preview_rules(config, proposal.rules, dossier.server)
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""))[2:]
    diff = Masker(known_secrets(config)).without_secrets("\n".join(line for line in lines if line[0] != "@"))
    basis = dossier.digest, proposal.access, after, repr(config.server(dossier.server)), decision_stamp(current)
    afterwards = structs.replace(policy, rules=(*policy.rules, *proposal.rules))
    return ApprovalPreview(proposal, afterwards, diff, sha256(json.encode(basis)).hexdigest()[:16])


def decision_stamp(approval: DossierApproval | None) -> str:
    """Name one decision about a server, so that a later one about the same dossier has another name."""
    return f"{approval.digest[:16]}-{approval.approved}-{approval.revoked}" if approval else ""


def rules_in_effect(policy: Policy | None, server: str, tool: str) -> list[RuleInEffect]:
    """List the rules that can decide a tool's calls, strictest first, down to the first that always applies."""
    if policy is None:
        return [RuleInEffect("allow", "there is no policy")]
    covering = covering_rules(policy, server, "tool", tool).items()
    found = []
    for rule_id, rule in sorted(covering, key=lambda pair: (-STRICTNESS[pair[1].effect], not pair[1].reads_only)):
        found.append(RuleInEffect(rule.effect, _describe_rule(rule_id, rule)))
        if is_unconditional(rule):
            return found
    return [*found, RuleInEffect("deny", "otherwise" if found else "no rule allows it")]


def _describe_rule(rule_id: str, rule: PolicyRule) -> str:
    limits = [
        rule.reads_only and "reads only",
        rule.when and f"if {rule.when}",
        rule.identities and f"for {', '.join(rule.identities)}",
    ]
    return ", ".join([rule_id, *(limit for limit in limits if limit)])
