"""Infer or widen reply shapes from recorded traffic. No server is started."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolvet import trace
from toolvet.check.locking import Locked
from toolvet.config import Config, known_secrets
from toolvet.contract import Inventory, LockedServer
from toolvet.contract.lock_file import entries, update_lock
from toolvet.contract.portable import Portable, portable_for
from toolvet.contract.replies import Reply, reply_of
from toolvet.errors import UsageError
from toolvet.schema.shape import MASKED
from toolvet.text import did_you_mean
from toolvet.wire import Json, Message, as_object
from toolvet.wire import revisions as spec

_LISTS = dict(zip(spec.LISTS, ("tools", "resources", "templates", "prompts"), strict=True))


def lock_from_traces(config: Config, traces: Sequence[Path], names: Sequence[str], path: Path) -> list[Locked]:
    """Add the reply shapes in the traces to the lock at `path`.

    If `names` is empty, every server in the traces is locked. A server that is not yet in the lock also gets its
    declarations from the traces.
    """
    before, recorded = entries(path), _read(traces)
    for name in names:
        if name not in recorded:
            raise UsageError(f'the traces hold no reply of a server "{name}".{did_you_mean(name, recorded)}')
    if not recorded:
        raise UsageError("the traces hold no reply of any server. Record some with `toolvet proxy --trace FILE`.")
    portable = portable_for(config, None, trace.Masker(known_secrets(config)))
    entry_of = {name: recorded[name].entry(before.get(name), portable) for name in names or sorted(recorded)}
    update_lock(path, entry_of)
    return [
        Locked(name=name, before=before.get(name), entry=entry, warnings=recorded[name].warnings())
        for name, entry in entry_of.items()
    ]


def _read(traces: Sequence[Path]) -> dict[str, "_Recorded"]:
    recorded: dict[str, _Recorded] = {}
    for path in traces:
        if (verdict := trace.verify(path)).integrity is trace.Integrity.ALTERED:
            raise UsageError(f"{verdict.detail}.\nAn altered trace cannot be used for a lock. Record a new one.")
        for exchange in trace.exchanges(trace.read(path)):
            # Use the server's original reply, from before any fault or policy changed it.
            if exchange.opening.sender == "client" and exchange.original_reply and not exchange.original_reply.failed:
                recorded.setdefault(exchange.server, _Recorded()).add(exchange.request, exchange.original_reply)
    return recorded


class _Recorded:
    """Collects one server's handshake, declarations and reply shapes from traces."""

    def __init__(self) -> None:
        self._replies: dict[str, Reply] = {}
        self._hashed = 0
        self._greeting: Json = {}
        self._lists: Json = {}
        self._unfinished: dict[tuple[str, str], list[Json]] = {}
        """The items of lists whose last page has not come yet, keyed by method and next cursor."""

    def add(self, request: Message, reply: Message) -> None:
        if request.tool is not None:
            self._add_call(request.tool, reply)
        elif request.method in spec.LISTS:
            self._add_page(request.method, request.params.get("cursor"), reply.result)
        elif request.method in ("initialize", "server/discover"):
            revision = reply.result.get("protocolVersion", request.meta.get(spec.META_VERSION))
            identity = as_object(reply.result.get("_meta")).get(spec.META_SERVER, reply.result.get("serverInfo"))
            instructions = reply.result.get("instructions")
            self._greeting = {
                "revision": str(revision),
                "server_info": as_object(identity),
                "capabilities": as_object(reply.result.get("capabilities")),
                "instructions": instructions if isinstance(instructions, str) else None,
            }

    def entry(self, before: LockedServer | None, portable: Portable) -> LockedServer:
        entry = before or self._declared(portable)
        seen = {portable(tool): portable.of(reply) for tool, reply in self._replies.items()}
        traffic = entry.traffic | {tool: entry.traffic.get(tool, reply).widened(reply) for tool, reply in seen.items()}
        probes = [replace(p, reply=p.reply.widened(seen.get(p.tool, p.reply))) for p in entry.probes]
        return replace(entry, probes=tuple(probes), traffic=dict(sorted(traffic.items())))

    def warnings(self) -> list[str]:
        if self._hashed:
            return [f"the trace kept only hashes of {self._hashed:,} replies, so their shapes could not be locked"]
        return [] if self._replies else ["the traces hold no successful tool call to this server"]

    def _add_call(self, tool: str, message: Message) -> None:
        if "content" not in message.result and "structuredContent" not in message.result:
            return  # This is a request for input or a task, not the final reply.
        if message.text.startswith(MASKED):
            self._hashed += 1
        elif (reply := reply_of(message)).ending == "success":
            self._replies[tool] = self._replies.get(tool, reply).widened(reply)

    def _add_page(self, method: str, cursor: Any, result: Json) -> None:
        earlier = [] if cursor is None else self._unfinished.pop((method, str(cursor)), None)
        if earlier is None or not isinstance(page := result.get(spec.LISTS[method]), list):
            return
        if (following := result.get("nextCursor")) is None:
            self._lists[_LISTS[method]] = earlier + page
        else:
            self._unfinished[method, str(following)] = earlier + page

    def _declared(self, portable: Portable) -> LockedServer:
        declared = LockedServer.of(portable.of(Inventory(**self._greeting | self._lists)))
        return replace(declared, **{key: None for key in _LISTS.values() if key not in self._lists})
