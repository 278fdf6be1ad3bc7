"""Add an operation to a server's approval, as `toolvet dossier allow` does."""

import glob
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import structs

from toolvet.audit.dossier import Effect, Observation, ObservedOperation
from toolvet.config import Config
from toolvet.config.policy import Policy, PolicyRule
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.proxy.edits.review import EditReview
from toolvet.proxy.policy import policy_file
from toolvet.proxy.policy.pins import named_declarations
from toolvet.proxy.policy.proposal import covering_rules, is_unconditional, unused_rule_id
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.policy.writes import was_seen_only_reading
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.operations.actions import names_deletion
from toolvet.servers.request_grants import GrantedOperation

_HTTP_METHODS = frozenset({"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"})
_OTHER_PARAMETER_STYLE = re.compile(r"/(?::\w+|<[\w:]+>)(?:[/. ]|$)")


class AddedOperation(NamedTuple):
    """An operation that was added, and what the user should know about the rules for its tool."""

    grant: GrantedOperation
    notes: list[str]


def add_operation(
    config: Config, state: PolicyState, server: str, operation: str, host: str | None, tool: str | None
) -> AddedOperation:
    """Add an operation to a server's approval, for a tool or else for the background."""
    with state.storage.lock:
        approval = state.dossier_approvals.get(server)
        if approval is None or approval.revoked or (grants := approval.needs.requests) is None:
            raise UsageError(
                f'no approval holds "{one_line(server)}" to its operations, so there is none to add to. '
                "Run `toolvet audit` and `toolvet dossier approve`."
            )
        if approval.is_signed:
            raise UsageError(
                f'you run "{one_line(server)}" on the signed approval of {approval.by}. Ask them to add the operation, '
                "or audit and approve the server yourself."
            )
        grant, notes = _build_grant(operation, _choose_host(approval.needs.hosts, host)), []
        if tool is None:
            grants = structs.replace(grants, background=_with(grants.background, grant))
        else:
            grants = structs.replace(grants, tools=grants.tools | {tool: _with(grants.tools.get(tool, ()), grant)})
            was_reader = was_seen_only_reading(approval.observed.get(tool))
            approval = _as_writer(approval, tool, grant)
            # The rule comes first, so that no call has the new right without it.
            notes = _adjust_rules(config, server, tool, was_reader)
        state.dossier_approvals.put(structs.replace(approval, needs=structs.replace(approval.needs, requests=grants)))
    return AddedOperation(grant, notes)


def _adjust_rules(config: Config, server: str, tool: str, was_reader: bool) -> list[str]:
    """Add a rule that asks before a tool which was allowed as a reader can write. Return notes for the user."""
    policy = config.policy or Policy()
    rules = covering_rules(policy, server, "tool", tool)
    notes = [
        f'The rule "{rule_id}" has `reads_only`, so the operation is still refused in the calls that it decides.'
        for rule_id, rule in rules.items()
        if rule.reads_only
    ]
    is_allowed = any(rule.effect == "allow" for rule in rules.values())
    is_limited = any(is_unconditional(rule) and (rule.effect != "allow" or rule.reads_only) for rule in rules.values())
    if not was_reader or not is_allowed or is_limited:
        return notes
    asking = PolicyRule(
        id=unused_rule_id(policy, f"{server}-added-write"),
        effect="ask",
        tools=(f"{glob.escape(server)}/{glob.escape(tool)}",),
        reason="it was approved as a reader, and may also write",
    )
    with EditReview(config).approving(server, [asking]):
        policy_file.add_rules(config, [asking], server)
    return [
        f'"{tool}" was allowed as a reader, so toolvet added the rule "{asking.id}", which asks before each of its '
        "calls. Remove that rule if the tool may write without asking."
    ]


def _build_grant(operation: str, host: str) -> GrantedOperation:
    operation = " ".join(operation.split())
    if not _is_operation_name(operation):
        raise UsageError(
            f'"{one_line(operation)}" is not the name of an operation. Write it as the refusal does, with no query: '
            '"DELETE /issues/{id}" or "mutation issueArchive".'
        )
    return GrantedOperation(host=host, operation=operation, effect="writes", deletes=names_deletion(operation))


def _is_operation_name(text: str) -> bool:
    method, _, rest = text.partition(" ")
    if "://" in text or not text[:1].isalnum():
        return False
    if rest.startswith("/"):
        return method.isupper() and "?" not in rest and not _OTHER_PARAMETER_STYLE.search(rest)
    # `DELETE orders` is SQL, but `DELETE v1/orders` is a path that lacks its first slash.
    return method.upper() not in _HTTP_METHODS or "/" not in rest


def _choose_host(approved: Sequence[str], host: str | None) -> str:
    names = sorted({canonical_host(each.partition(":")[0]) for each in approved})
    name = canonical_host(host.partition(":")[0]) if host else names[0] if len(names) == 1 else "*"
    if "*" in name or not any(fnmatchcase(name, pattern) for pattern in names):
        raise UsageError(f"name one of the server's approved hosts with --host: {', '.join(names) or 'it has none'}.")
    return name


def _with(granted: tuple[GrantedOperation, ...], grant: GrantedOperation) -> tuple[GrantedOperation, ...]:
    return tuple(dict.fromkeys([*granted, grant]))


def _as_writer(approval: DossierApproval, tool: str, grant: GrantedOperation) -> DossierApproval:
    """Return the approval with the tool counted as a writer, so that its calls are journalled and charged as writes."""
    if tool not in (tools := dict(named_declarations(approval.tools))):
        raise UsageError(
            f'the approval of "{approval.server}" has no tool "{one_line(tool)}".{did_you_mean(tool, tools)}'
        )
    seen = approval.observed.get(tool) or Observation(server=approval.server, tool=tool, exercised=False)
    writer = structs.replace(
        seen,
        service="writes",
        effects=tuple(dict.fromkeys([*seen.effects, Effect.NETWORK])),
        operations=tuple(dict.fromkeys([ObservedOperation(grant.host, grant.operation, "writes"), *seen.operations])),
    )
    return structs.replace(approval, observed=approval.observed | {tool: writer})
