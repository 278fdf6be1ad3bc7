"""Bind a signature to the server's entry, the policy and the lock, since whoever can commit can change those.

Only what concerns the one server is bound, and the policy and the lock may become stricter. So adding a server or a
denial needs no new signature.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from toolvet.config import Config
from toolvet.config.hosts.connecting.local_values import with_secret_variables
from toolvet.config.policy import IdentitySettings, Policy, PolicyRule
from toolvet.core.wire import map_strings
from toolvet.proxy.edits.loosening import find_loosenings
from toolvet.proxy.policy.call import digest_of
from toolvet.proxy.policy.pins import build_pinned_tool, locked_servers
from toolvet.proxy.policy.rules import split_resource
from toolvet.proxy.sharing.decision_file import SignedApproval

# These keys say how long toolvet waits and what its tests call. Every other key is bound, also one that is added later.
_UNBOUND_KEYS = ("origin", "timeout_s", "start_timeout_s", "probes", "token_budget", "read_content", "disposable")


def find_broken_condition(config: Config, approval: SignedApproval) -> str | None:
    """Say how the project differs from the one for which the approval was signed, or return None."""
    server = approval.server
    if set(entry_digests(config, server)).isdisjoint(approval.entry):
        return "the server's entry has changed since it was signed"
    if loosenings := find_loosenings(approval.policy, policy_for_server(config.policy or Policy(), server)):
        return f"the policy allows more than when it was signed: {'; '.join(loosenings)}"
    if approval.lock and (lost := set(approval.lock) - set(lock_limits(config, server))):
        return f"the lock no longer says what it did when it was signed: {'; '.join(sorted(lost))}"
    return None


def entry_digests(config: Config, server: str) -> list[str]:
    """Hash a server's entry as it is written, and with variables in place of this user's project and home folders."""
    entry = {
        key: value for key, value in msgspec.to_builtins(config.server(server)).items() if key not in _UNBOUND_KEYS
    }
    entry = with_secret_variables(entry, server, config.sources)
    portable = _replace_folder(_replace_folder(entry, config.folder, "${project}"), Path.home(), "${HOME}")
    return list(dict.fromkeys(map(digest_of, (portable, entry))))


def policy_for_server(policy: Policy, server: str) -> Policy:
    """Return the part of a policy that concerns one server. What may hold a secret is replaced by its hash."""
    channels = [policy.approvals.webhooks, policy.approvals.command]
    return structs.replace(
        policy,
        rules=tuple(filter(None, (_rule_for_server(rule, server) for rule in policy.rules))),
        tools={pattern: each for pattern, each in policy.tools.items() if _matches_server(pattern, server)},
        approvals=structs.replace(policy.approvals, webhooks=(), command=(digest_of(channels),) * any(channels)),
        identities={
            identity: IdentitySettings(variants={server: each.variants[server]})
            for identity, each in policy.identities.items()
            if server in each.variants
        },
        unconfined=(server,) * (server in policy.unconfined),
        require_dossier=(),
        examples=(),
    )


def lock_limits(config: Config, server: str) -> list[str]:
    """List what the lock adds to the enforcement: which tools write, and the shapes that replies are held to."""
    if (locked := locked_servers(config).get(server)) is None:
        return []
    limits, reader = [], {"annotations": {"readOnlyHint": True}}
    for name in sorted({*(probe.tool for probe in locked.probes if probe.tool), *locked.traffic}):
        tool = build_pinned_tool(name, reader, locked, None)
        if not tool.appears_read_only:
            limits.append(f"{name} writes")
        if tool.locked_replies and config.policy and config.policy.replies.check_shape:
            limits.append(f"{name} has the replies {digest_of(tool.locked_replies)}")
    return limits


def _rule_for_server(rule: PolicyRule, server: str) -> PolicyRule | None:
    """Return a rule without the patterns for other servers, or None if it is only about those."""
    servers = tuple(pattern for pattern in rule.servers or () if fnmatchcase(server, pattern))
    kept: dict[str, Any] = {
        "tools": tuple(each for each in rule.tools or () if _matches_server(each, server)),
        "prompts": tuple(each for each in rule.prompts or () if _matches_server(each, server)),
        "resources": tuple(each for each in rule.resources or () if fnmatchcase(server, split_resource(each)[0])),
    }
    lost_all_patterns = (rule.tools or rule.prompts or rule.resources) and not any(kept.values())
    if (rule.servers and not servers) or (lost_all_patterns and not (rule.methods or rule.server_requests)):
        return None
    selectors = {key: patterns or None for key, patterns in kept.items()}
    return structs.replace(rule, id=None, reason=None, servers=servers or None, **selectors)


def _matches_server(tool_pattern: str, server: str) -> bool:
    return fnmatchcase(server, tool_pattern.partition("/")[0])


def _replace_folder(value: Any, folder: Path, variable: str) -> Any:
    pattern = rf"(?<![\w./}}-]){re.escape(str(folder))}(?=/|$)"
    return map_strings(value, lambda text: re.sub(pattern, variable, text)) if len(folder.parts) > 1 else value
