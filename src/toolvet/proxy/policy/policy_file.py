"""Add rules to `toolvet.yaml`."""

from collections.abc import Sequence

from msgspec import json

from toolvet.config import Config
from toolvet.config.editing import ConfigDraft, edit_config, require_config_path
from toolvet.config.policy import Policy, PolicyRule
from toolvet.config.yaml_render import to_yaml

NEW_POLICY_SETTINGS = {"unknown_write_stops": "server", "ask_in_host": True}
"""What a new policy gets besides its rules. The defaults differ, so that existing policies keep their meaning."""


def as_yaml(rules: Sequence[PolicyRule], is_new_policy: bool) -> str:
    settings = NEW_POLICY_SETTINGS if is_new_policy else {}
    return to_yaml({"policy": {**settings, "rules": json.decode(json.encode(rules))}}) if rules else ""


def add_rules(config: Config, rules: Sequence[PolicyRule], server: str) -> None:
    """Append rules to the file, and list the server under `require_dossier` so that they need the approval.

    A rule that the file already has is left out, because another process may just have approved the same dossier.
    """
    with edit_config(config) as draft:
        _add_to_draft(draft, rules, server)


def preview_rules(config: Config, rules: Sequence[PolicyRule], server: str) -> tuple[str, str]:
    """Return the file's text as it is, and as `add_rules` would leave it."""
    _add_to_draft(draft := ConfigDraft(require_config_path(config)), rules, server)
    return draft.texts


def _add_to_draft(draft: ConfigDraft, rules: Sequence[PolicyRule], server: str) -> None:
    policy = draft.before.policy or Policy()
    for key, value in NEW_POLICY_SETTINGS.items() if draft.before.policy is None else ():
        draft.set(("policy", key), value)
    draft.append(("policy", "rules"), [rule for rule in rules if rule not in policy.rules])
    if server not in policy.require_dossier:
        draft.append(("policy", "require_dossier"), [server])
