"""The data model of a lock file."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from toolvet.core.trace.sensor_events import OperationEffect
from toolvet.core.wire import Json, as_object
from toolvet.servers.inventory import Inventory, canonical, fingerprint
from toolvet.servers.operations import operation_shape
from toolvet.servers.provenance import Provenance
from toolvet.servers.replies import LockedReply

FORMAT = 1


class LockedOperation(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """One operation that a probe asks of a service, with the names of the fields that it sends."""

    host: str
    operation: str
    effect: OperationEffect
    fields: tuple[str, ...] = ()
    unexplained: tuple[str, ...] = ()
    """The fields whose values did not come from the probe's arguments."""
    addresses: tuple[str, ...] = ()
    """The fields that hold a mail address or a link that did not come from the probe's arguments."""
    at_start: bool = False
    """Whether the server asked for it while starting, before this probe, which was its first."""

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.host, operation_shape(self.operation), self.effect, self.at_start

    @property
    def label(self) -> str:
        """The operation's entry in a probe's `unsteady`."""
        return f"network to {self.host}: {operation_shape(self.operation)}"

    def is_steady(self, probe: "LockedProbe") -> bool:
        return self.label not in probe.unsteady and f"network to {self.host}" not in probe.unsteady


def merge_operations(operations: Iterable[LockedOperation]) -> tuple[LockedOperation, ...]:
    """Return the distinct operations in a fixed order, each with the fields of all its occurrences."""
    merged: dict[tuple[str, str, str, bool], LockedOperation] = {}
    for operation in operations:
        known = merged.setdefault(operation.key, operation)
        names = {
            key: {*getattr(known, key), *getattr(operation, key)} for key in ("fields", "unexplained", "addresses")
        }
        merged[operation.key] = replace(known, **{key: tuple(sorted(each)) for key, each in names.items()})
    return tuple(merged[key] for key in sorted(merged))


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
    operations: tuple[LockedOperation, ...] | None = None
    """What the call asked of services, or None if that was not recorded."""
    stand_in: bool = False
    """Whether a stand-in made up an answer during the call. `reply` then holds only how the call ended."""
    text: str | None = None
    """What a prompt says, with its dates and times left out. None for a tool, a resource or a prompt that varies."""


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
    capable_tools: dict[str, Json] = {}
    """The further or different tools that the server lists to a client that offers roots, sampling and elicitation."""
    traffic: dict[str, LockedReply] = {}
    """The shape of each tool's successful replies in recorded traffic."""
    content: tuple[LockedProbe, ...] = ()
    """A read of each resource, template and prompt."""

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
