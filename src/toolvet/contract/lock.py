"""The data model of a lock file."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from toolvet.core.wire import Json, as_object
from toolvet.servers.inventory import Inventory, canonical, fingerprint
from toolvet.servers.provenance import Provenance
from toolvet.servers.replies import LockedReply

FORMAT = 1


class LockedProbe(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """One probe in the lock: the call, the shape of its reply and its effects."""

    tool: str
    arguments: Json
    """The arguments as they were written, with variables unexpanded."""
    origin: Literal["user", "explored"] = "user"
    group: int = 0
    """Explored probes of one group run in order, in a sandbox of their own."""
    save: dict[str, str] = {}
    """The values that an explored probe saves for later probes of its group."""
    reply: LockedReply
    effects: tuple[str, ...] | None = None
    """The effect labels, or None if the call did not run in a sandbox."""
    unsteady: tuple[str, ...] = ()
    """Effects that cannot be tied to this call, such as a browser's own traffic. A change in them is not drift."""


class LockedServer(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """One server's entry in the lock."""

    provenance: Provenance | None = None
    identity: Json = {}
    revision: str | None = None
    capabilities: Json = {}
    instructions: str | None = None
    tools: dict[str, Json] | None = None
    """Declarations by name. This and the next three are None if that list failed, or was not in the trace."""
    resources: dict[str, Json] | None = None
    templates: dict[str, Json] | None = None
    prompts: dict[str, Json] | None = None
    probes: tuple[LockedProbe, ...] = ()
    traffic: dict[str, LockedReply] = {}
    """The shape of each tool's successful replies in recorded traffic."""

    @classmethod
    def from_inventory(cls, inventory: Inventory, provenance: Provenance | None = None) -> "LockedServer":
        identity = {key: value for key, value in sorted(inventory.server_info.items()) if key in ("name", "version")}
        return cls(
            provenance=provenance,
            identity=identity,
            revision=inventory.revision,
            capabilities=canonical(inventory.capabilities),
            instructions=inventory.instructions or None,
            tools=_index_by("name", inventory.tools),
            resources=_index_by("uri", map(_strip_volatile_fields, inventory.resources)),
            templates=_index_by("uriTemplate", inventory.templates),
            prompts=_index_by("name", inventory.prompts),
        )


class LockDocument(Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    servers: dict[str, LockedServer]


def call_keys(calls: Iterable[tuple[object, ...]]) -> list[str]:
    """Return a key for each call, made from its content, so that adding or moving a probe does not affect others."""
    return _number_duplicates(fingerprint(list(call)) for call in calls)


def _index_by(key: str, declarations: Iterable[Json]) -> dict[str, Json]:
    listed = [canonical(item) for item in declarations if isinstance(item, dict)]
    names = _number_duplicates(str(item.get(key)) for item in listed)
    return dict(sorted(zip(names, listed, strict=True)))


def _number_duplicates(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return numbered


def _strip_volatile_fields(resource: Json) -> Json:
    """Return a resource without its size and modification time, which describe its content and not the contract."""
    stable = {key: value for key, value in as_object(resource).items() if key not in ("size", "annotations")}
    annotations = as_object(as_object(resource).get("annotations")).copy()
    annotations.pop("lastModified", None)
    return stable | ({"annotations": annotations} if annotations else {})
