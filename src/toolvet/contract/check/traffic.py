"""Infer or widen reply shapes from recorded traffic. No server is started."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolvet.config import Config, known_secrets
from toolvet.contract.check.locking import LockOutcome
from toolvet.contract.lock import LockedServer
from toolvet.contract.lock_file import read_entries, update_lock
from toolvet.contract.placeholders import PlaceholderFilter, build_placeholder_filter
from toolvet.core import trace
from toolvet.core.errors import UsageError
from toolvet.core.schema.shape import MASKED
from toolvet.core.text import did_you_mean
from toolvet.core.wire import Json, Message, as_object
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.paging import PagedList, PagingError
from toolvet.servers.inventory import LIST_FIELDS, Inventory
from toolvet.servers.replies import LockedReply, to_locked_reply


def lock_from_traces(config: Config, traces: Sequence[Path], names: Sequence[str], path: Path) -> list[LockOutcome]:
    """Add the reply shapes in the traces to the lock at `path`.

    If `names` is empty, every server in the traces is locked. A server that is not yet in the lock also gets its
    declarations from the traces.
    """
    before, recorded = read_entries(path), _read_traces(traces)
    for name in names:
        if name not in recorded:
            raise UsageError(f'the traces hold no reply of a server "{name}".{did_you_mean(name, recorded)}')
    if not recorded:
        raise UsageError("the traces hold no reply of any server. Record some with `toolvet proxy --trace FILE`.")
    placeholders = build_placeholder_filter(config, None, trace.Masker(known_secrets(config)))
    new_entries = {
        name: recorded[name].build_entry(before.get(name), placeholders) for name in names or sorted(recorded)
    }
    update_lock(path, new_entries)
    return [
        LockOutcome(name=name, before=before.get(name), entry=entry, warnings=recorded[name].warnings())
        for name, entry in new_entries.items()
    ]


def _read_traces(traces: Sequence[Path]) -> dict[str, "_RecordedServer"]:
    recorded: dict[str, _RecordedServer] = {}
    for path in traces:
        if (verification := trace.verify(path)).integrity is trace.Integrity.ALTERED:
            raise UsageError(f"{verification.detail}.\nAn altered trace cannot be used for a lock. Record a new one.")
        for exchange in trace.join_exchanges(trace.read(path)):
            # Use the server's original reply, from before any fault or policy changed it.
            if (
                exchange.request_event.sender == "client"
                and exchange.original_reply
                and not exchange.original_reply.failed
            ):
                recorded.setdefault(exchange.server, _RecordedServer()).add(exchange.request, exchange.original_reply)
    return recorded


class _RecordedServer:
    """Collects one server's handshake, declarations and reply shapes from traces."""

    def __init__(self) -> None:
        self._replies: dict[str, LockedReply] = {}
        self._hashed_replies = 0
        self._handshake: Json = {}
        self._lists: Json = {}
        self._partial_lists: dict[tuple[str, str], PagedList] = {}
        """The lists whose last page has not come yet, keyed by method and next cursor."""

    def add(self, request: Message, reply: Message) -> None:
        if request.tool is not None:
            self._add_call(request.tool, reply)
        elif request.method in spec.LISTS:
            self._add_page(request.method, request.params.get("cursor"), reply)
        elif request.method in ("initialize", "server/discover"):
            revision = reply.result.get("protocolVersion", request.meta.get(spec.META_VERSION))
            identity = as_object(reply.result.get("_meta")).get(spec.META_SERVER, reply.result.get("serverInfo"))
            instructions = reply.result.get("instructions")
            self._handshake = {
                "revision": str(revision),
                "server_info": as_object(identity),
                "capabilities": as_object(reply.result.get("capabilities")),
                "instructions": instructions if isinstance(instructions, str) else None,
            }

    def build_entry(self, before: LockedServer | None, placeholders: PlaceholderFilter) -> LockedServer:
        entry = before or self._build_declarations(placeholders)
        replies = {placeholders(tool): placeholders.apply_to_struct(reply) for tool, reply in self._replies.items()}
        traffic = entry.traffic | {tool: entry.traffic.get(tool, reply).widen(reply) for tool, reply in replies.items()}
        probes = [replace(p, reply=p.reply.widen(replies.get(p.tool, p.reply))) for p in entry.probes]
        return replace(entry, probes=tuple(probes), traffic=dict(sorted(traffic.items())))

    def warnings(self) -> list[str]:
        if self._hashed_replies:
            return [
                f"the trace kept only hashes of {self._hashed_replies:,} replies, so their shapes could not be locked"
            ]
        return [] if self._replies else ["the traces hold no successful tool call to this server"]

    def _add_call(self, tool: str, message: Message) -> None:
        if "content" not in message.result and "structuredContent" not in message.result:
            return  # This is a request for input or a task, not the final reply.
        if message.text.startswith(MASKED):
            self._hashed_replies += 1
        elif (reply := to_locked_reply(message, tool)).ending == "success":
            self._replies[tool] = self._replies.get(tool, reply).widen(reply)

    def _add_page(self, method: str, cursor: Any, reply: Message) -> None:
        pages = PagedList(method) if cursor is None else self._partial_lists.pop((method, str(cursor)), None)
        if pages is None:
            return
        with suppress(PagingError):
            pages.add(reply)
            if pages.cursor is None:
                self._lists[LIST_FIELDS[method]] = pages.items
            else:
                self._partial_lists[method, str(pages.cursor)] = pages

    def _build_declarations(self, placeholders: PlaceholderFilter) -> LockedServer:
        declared = LockedServer.from_inventory(placeholders.apply_to_struct(Inventory(**self._handshake | self._lists)))
        return replace(declared, **{key: None for key in LIST_FIELDS.values() if key not in self._lists})
