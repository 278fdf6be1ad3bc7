"""Add rules to `toolvet.yaml`."""

from collections.abc import Sequence
from typing import Any

from msgspec import json, structs

from toolvet.config import Config, load
from toolvet.config.editing import dump, own_path, rewrite, round_trip
from toolvet.config.policy import Policy, Rule
from toolvet.files import read_text


def as_yaml(rules: Sequence[Rule]) -> str:
    return dump(round_trip(""), {"policy": {"rules": [_node(rule) for rule in rules]}}) if rules else ""


def add(config: Config, rules: Sequence[Rule], server: str) -> None:
    """Append rules to the file, and list the server under `require_dossier` so that they need the approval."""
    path = own_path(config)
    before = load(path)
    policy = before.policy or Policy()
    required = () if server in policy.require_dossier else (server,)
    if not rules and not required:
        return
    wanted = structs.replace(policy, rules=(*policy.rules, *rules), require_dossier=policy.require_dossier + required)
    text = _edited(read_text(path), {"rules": [_node(rule) for rule in rules], "require_dossier": list(required)})
    rewrite(path, text, lambda after: after.policy == wanted and after.servers.keys() == before.servers.keys())


def _edited(text: str, additions: dict[str, list[Any]]) -> str:
    yaml = round_trip(text)
    document = yaml.load(text)
    if "policy" not in document and not document.fa.flow_style():
        return f"{text.rstrip()}\n{dump(yaml, {'policy': {key: more for key, more in additions.items() if more}})}"
    policy = document["policy"] = document.get("policy") or {}
    for key, more in additions.items():
        if policy.get(key):
            policy[key].extend(more)
        elif more:
            policy[key] = more
    return dump(yaml, document)


def _node(rule: Rule) -> Any:
    from ruamel.yaml.comments import CommentedSeq

    node = json.decode(json.encode(rule))
    for key, value in node.items():
        if isinstance(value, list) and len(", ".join(value)) < 90:
            node[key] = CommentedSeq(value)
            node[key].fa.set_flow_style()
    return node
