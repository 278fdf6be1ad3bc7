"""All that a server declares, as it sent it."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from toolvet.wire import Json

if TYPE_CHECKING:
    from toolvet.client import Session

_UNORDERED = frozenset({"required", "enum", "type"})


class Inventory(Struct, frozen=True, kw_only=True):
    revision: str | None = None
    transport: str | None = None
    server_info: Json = {}
    capabilities: Json = {}
    instructions: str | None = None
    tools: list[Json] = []
    resources: list[Json] = []
    templates: list[Json] = []
    prompts: list[Json] = []


async def take_inventory(session: "Session") -> Inventory:
    """Every page of every list that the server offers, or `ServerError`: never a part."""
    return Inventory(
        revision=session.revision,
        transport=session.transport,
        server_info=session.server_info,
        capabilities=session.capabilities,
        instructions=session.instructions,
        tools=await session.list("tools/list"),
        resources=await session.list("resources/list"),
        templates=await session.list("resources/templates/list"),
        prompts=await session.list("prompts/list"),
    )


def canonical(value: Any, key: str = "") -> Any:
    """Put in order whatever has no order, since servers build these from sets."""
    if isinstance(value, dict):
        return {name: canonical(value[name], name) for name in sorted(value)}
    if not isinstance(value, list):
        return value
    if key in _UNORDERED and all(isinstance(item, str) for item in value):
        return sorted(value)
    return [canonical(item) for item in value]


def fingerprint(declaration: Any) -> str:
    """A SHA-256 in hex that changes with any word of a declaration, and not with the order of its members."""
    return hashlib.sha256(json.dumps(canonical(declaration), separators=(",", ":")).encode()).hexdigest()
