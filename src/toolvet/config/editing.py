"""Edit `toolvet.yaml` for the user, keeping its comments, its quoting and its line endings."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolvet.config.loading import load
from toolvet.config.model import Config
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, write_atomically

_BOM = b"\xef\xbb\xbf"


def require_config_path(config: Config) -> Path:
    """Return the path of `toolvet.yaml`. Raise `UsageError` if the configuration did not come from one."""
    if config.path is None or config.path in config.sources:
        raise UsageError("this needs a toolvet.yaml, and there is none yet. `toolvet init` writes one.")
    return config.path


def add_probe(config: Config, server: str, tool: str, arguments: dict[str, Any]) -> None:
    """Append a probe to a server in `toolvet.yaml`. The caller must have escaped each `${` in the arguments."""
    path = require_config_path(config)
    yaml, before = round_trip_yaml(text := read_text(path)), load(path).server(server).probes
    document = yaml.load(text)
    servers = document["servers"] = document.get("servers") or {}
    entry = servers[server] = servers.get(server) or {}
    entry["probes"] = entry.get("probes") or []
    entry["probes"].append({"tool": tool, "arguments": arguments})
    rewrite_config(path, dump_yaml(yaml, document), lambda after: len(after.server(server).probes) == len(before) + 1)


def rewrite_config(path: Path, text: str, is_expected: Callable[[Config], bool]) -> None:
    """Replace the file's text, but only if the new text loads and the callback accepts the loaded result.

    The check is needed because an edit can have side effects: a YAML anchor can apply it to other entries too.
    """
    old, mode = path.read_bytes(), path.stat().st_mode
    content = _BOM * old.startswith(_BOM) + (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    draft = path.with_name(f".{path.stem}.{os.urandom(4).hex()}.yaml")
    try:
        write_atomically(draft, content, private=True)
        is_valid = is_expected(load(draft))
    except UsageError:
        is_valid = False
    finally:
        draft.unlink(missing_ok=True)
    if not is_valid:
        raise UsageError(f"{path} could not be edited safely, so it was left unchanged. Make the change by hand.")
    write_atomically(path, content, private=True)
    path.chmod(mode)


def round_trip_yaml(text: str) -> Any:
    """Return a YAML parser and writer that preserves the comments, quotes and indentation of this text."""
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    indent = len(found[1]) if (found := re.search(r"^\w+:.*\n( +)\w", text, re.MULTILINE)) else 2
    offset = 0 if re.search(r"^( *)\w+: *\n\1- ", text, re.MULTILINE) else indent
    yaml.indent(mapping=indent, sequence=offset + 2, offset=offset)
    return yaml


def dump_yaml(yaml: Any, document: Any) -> str:
    yaml.dump(document, stream := io.StringIO())
    return stream.getvalue()
