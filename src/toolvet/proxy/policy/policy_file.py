"""Add rules to `toolvet.yaml`."""

from collections.abc import Sequence
from typing import Any

from msgspec import json, structs

from toolvet.config import Config, load
from toolvet.config.editing import dump_yaml, require_config_path, rewrite_config, round_trip_yaml
from toolvet.config.policy import Policy, PolicyRule
from toolvet.core.files import read_text


def as_yaml(rules: Sequence[PolicyRule]) -> str:
    return (
        dump_yaml(round_trip_yaml(""), {"policy": {"rules": [_to_yaml_node(rule) for rule in rules]}}) if rules else ""
    )


def add_rules(config: Config, rules: Sequence[PolicyRule], server: str) -> None:
    """Append rules to the file, and list the server under `require_dossier` so that they need the approval."""
    path = require_config_path(config)
    before = load(path)
    policy = before.policy or Policy()
    required = () if server in policy.require_dossier else (server,)
    if not rules and not required:
        return
    expected = structs.replace(policy, rules=(*policy.rules, *rules), require_dossier=policy.require_dossier + required)
    text = _extend_policy(
        read_text(path), {"rules": [_to_yaml_node(rule) for rule in rules], "require_dossier": list(required)}
    )
    rewrite_config(path, text, lambda after: after.policy == expected and after.servers.keys() == before.servers.keys())


def _extend_policy(text: str, additions: dict[str, list[Any]]) -> str:
    yaml = round_trip_yaml(text)
    document = yaml.load(text)
    if "policy" not in document and not document.fa.flow_style():
        return (
            f"{text.rstrip()}\n{dump_yaml(yaml, {'policy': {key: items for key, items in additions.items() if items}})}"
        )
    policy = document["policy"] = document.get("policy") or {}
    for key, items in additions.items():
        if policy.get(key):
            policy[key].extend(items)
        elif items:
            policy[key] = items
    return dump_yaml(yaml, document)


def _to_yaml_node(rule: PolicyRule) -> Any:
    from ruamel.yaml.comments import CommentedSeq

    node = json.decode(json.encode(rule))
    for key, value in node.items():
        if isinstance(value, list) and len(", ".join(value)) < 90:
            node[key] = CommentedSeq(value)
            node[key].fa.set_flow_style()
    return node
