"""Add rules to `toolvet.yaml`, keeping its comments, its quoting and its line ends."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import json, structs

from toolvet.config import Config, load
from toolvet.config.policy import Policy, Rule
from toolvet.errors import UsageError
from toolvet.files import read_text, write_atomically

_BOM = b"\xef\xbb\xbf"


def own_path(config: Config) -> Path:
    if config.path is None or config.path in config.sources:
        raise UsageError("a policy lives in a toolvet.yaml, and there is none yet. `toolvet init` writes one.")
    return config.path


def as_yaml(rules: Sequence[Rule]) -> str:
    return _dump(_yaml(""), {"policy": {"rules": [_node(rule) for rule in rules]}}) if rules else ""


def add(config: Config, rules: Sequence[Rule], server: str) -> None:
    """Also lists the server under `require_dossier`, so that the rules are no use without the approval."""
    path = own_path(config)
    before = load(path)
    policy = before.policy or Policy()
    required = () if server in policy.require_dossier else (server,)
    if not rules and not required:
        return
    wanted = structs.replace(policy, rules=(*policy.rules, *rules), require_dossier=policy.require_dossier + required)
    content, text = path.read_bytes(), read_text(path)
    text = _edited(text, {"rules": [_node(rule) for rule in rules], "require_dossier": list(required)})
    text = text.replace("\n", "\r\n") if b"\r\n" in content else text
    _replace(path, (_BOM if content.startswith(_BOM) else b"") + text.encode(), before, wanted)


def _edited(text: str, additions: dict[str, list[Any]]) -> str:
    yaml = _yaml(text)
    document = yaml.load(text)
    if "policy" not in document and not document.fa.flow_style():
        return f"{text.rstrip()}\n{_dump(yaml, {'policy': {key: more for key, more in additions.items() if more}})}"
    policy = document["policy"] = document.get("policy") or {}
    for key, more in additions.items():
        if policy.get(key):
            policy[key].extend(more)
        elif more:
            policy[key] = more
    return _dump(yaml, document)


def _replace(path: Path, content: bytes, before: Config, wanted: Policy) -> None:
    """Only if the new text says just what was meant. An anchor, for one, could carry the rules elsewhere."""
    draft = path.with_name(f".{path.stem}.{os.urandom(4).hex()}.yaml")
    try:
        write_atomically(draft, content, private=True)
        after = load(draft)
    except UsageError:
        after = before
    finally:
        draft.unlink(missing_ok=True)
    if after.policy != wanted or after.servers.keys() != before.servers.keys():
        raise UsageError(
            f"{path} could not be edited safely, and is as it was. Add the rules by hand, and run this again."
        )
    mode = path.stat().st_mode
    write_atomically(path, content, private=True)
    path.chmod(mode)


def _yaml(text: str) -> Any:
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    step = len(found[1]) if (found := re.search(r"^\w+:.*\n( +)\w", text, re.MULTILINE)) else 2
    offset = 0 if re.search(r"^( *)\w+: *\n\1- ", text, re.MULTILINE) else step
    yaml.indent(mapping=step, sequence=offset + 2, offset=offset)
    return yaml


def _node(rule: Rule) -> Any:
    from ruamel.yaml.comments import CommentedSeq

    node = json.decode(json.encode(rule))
    for key, value in node.items():
        if isinstance(value, list) and len(", ".join(value)) < 90:
            node[key] = CommentedSeq(value)
            node[key].fa.set_flow_style()
    return node


def _dump(yaml: Any, document: Any) -> str:
    yaml.dump(document, stream := io.StringIO())
    return stream.getvalue()
