"""Everything that a server declares, and the fingerprints of declarations."""

import hashlib
import json
from typing import Any

from msgspec import Struct

from toolvet.core.wire import Json
from toolvet.core.wire.revisions import LISTS

LIST_FIELDS = dict(zip(LISTS, ("tools", "resources", "templates", "prompts"), strict=True))
"""The field of `Inventory` that each list method fills."""
_UNORDERED_KEYS = frozenset({"required", "enum", "type"})


class Inventory(Struct, frozen=True, kw_only=True):
    """A server's handshake data and its tools, resources, templates and prompts, as the server sent them."""

    revision: str | None = None
    transport: str | None = None
    server_info: Json = {}
    capabilities: Json = {}
    instructions: str | None = None
    tools: list[Json] = []
    resources: list[Json] = []
    templates: list[Json] = []
    prompts: list[Json] = []


def canonical(value: Any, key: str = "") -> Any:
    """Sort object keys and the lists whose order has no meaning, since servers often build those from sets."""
    if isinstance(value, dict):
        return {name: canonical(value[name], name) for name in sorted(value)}
    if not isinstance(value, list):
        return value
    if key in _UNORDERED_KEYS and all(isinstance(item, str) for item in value):
        return sorted(value)
    return [canonical(item) for item in value]


def fingerprint(declaration: Any) -> str:
    """Return a declaration's SHA-256 in hex. It changes with any word, but not with the order of the members."""
    return hashlib.sha256(json.dumps(canonical(declaration), separators=(",", ":")).encode()).hexdigest()
