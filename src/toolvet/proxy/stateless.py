"""Stages for the modern era, in which headers mirror the body and no session tells clients apart."""

from asyncio import CancelledError
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from msgspec import json, structs

from toolvet.core.trace import Notice
from toolvet.core.wire import (
    Context,
    Delivery,
    Forward,
    Incoming,
    Json,
    Message,
    MessageKind,
    Outcome,
    Replied,
    as_object,
    headers,
)
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.paging import PagingError, fetch_pages

MAX_CANCELLED_IDS = 4096
"""How many ids and progress tokens of cancelled requests stay reserved, because the server may still use them."""
_PROGRESS_TOKEN = "progressToken"


class CheckHeaders:
    """A stage that refuses requests whose headers contradict the body, since a gateway may have trusted them."""

    def __init__(self) -> None:
        self._tools: dict[str, Json] = {}

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if refusal := self._find_error(message, context):
            return Replied(refusal, Delivery(status=400))
        outcome = await forward(message, context)
        if message.method == "tools/list" and isinstance(outcome, Replied):
            tools = outcome.message.result.get("tools")
            self._tools |= {str(as_object(tool).get("name")): as_object(tool) for tool in _as_list(tools)}
        return outcome

    def _find_error(self, message: Message, context: Context) -> Message | None:
        if message.kind is MessageKind.NOTIFICATION and not spec.is_modern(message):
            return None
        if message.kind is not MessageKind.NOTIFICATION and message.kind is not MessageKind.REQUEST:
            return message.error_reply(spec.INVALID_REQUEST, "the body must be one request or one notification")
        for key in (spec.META_VERSION, spec.META_CAPABILITIES):
            if key not in message.meta and message.kind is MessageKind.REQUEST:
                return message.error_reply(spec.INVALID_PARAMS, f"params._meta lacks {key}")
        mismatch = headers.find_mismatch(message, context.headers or {}, self._tools.get(message.tool or ""))
        return message.error_reply(spec.HEADER_MISMATCH, mismatch) if mismatch else None


async def supply_headers(message: Message, context: Context, forward: Forward) -> Outcome:
    """Resend a stdio client's call that an HTTP server rejected, without running it, for a missing header.

    The endpoint builds those headers from the tool's schema, so this lists the tools before it sends the call again.
    """
    outcome = await forward(message, context)
    refused = isinstance(outcome, Replied) and (outcome.message.error or {}).get("code") == spec.HEADER_MISMATCH
    if not (refused and message.tool and context.headers is None):
        return outcome
    context.record(
        Notice(topic="headers_supplied", text="the server rejected the call for a missing header; it is resent")
    )
    params: Json = {"_meta": {key: message.meta.get(key) for key in (spec.META_VERSION, spec.META_CAPABILITIES)}}
    list_context = structs.replace(context, call=f"{context.call}-list", related=None)
    page_numbers = count()

    def send(cursor: Json) -> Awaitable[Outcome]:
        request_id = f"toolvet-{list_context.call}-{next(page_numbers)}"
        return forward(Message.request(request_id, "tools/list", params | cursor), list_context)

    with suppress(PagingError):  # The pages that did come may hold the tool.
        await fetch_pages("tools/list", send)
    return await forward(message, context)


class RemapIds:
    """A stage that lets many clients share one stream. It replaces each id or progress token that is already in use."""

    def __init__(self) -> None:
        self._in_use: set[tuple[str, bytes]] = set()
        self._cancelled: list[tuple[str, bytes]] = []
        self._numbers = count(1)

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.kind is not MessageKind.REQUEST:
            return await forward(message, context)
        client_ids = {"id": message.id} | (
            {_PROGRESS_TOKEN: message.meta[_PROGRESS_TOKEN]} if _PROGRESS_TOKEN in message.meta else {}
        )
        server_ids = {id_kind: self._unused_value(id_kind, value) for id_kind, value in client_ids.items()}
        reserved = [(id_kind, json.encode(value)) for id_kind, value in server_ids.items()]
        self._in_use.update(reserved)
        try:
            outcome = await (
                forward if server_ids == client_ids else partial(_forward_remapped, server_ids, client_ids, forward)
            )(message, context)
        except CancelledError:
            self._cancelled += reserved
            reserved, self._cancelled = self._cancelled[:-MAX_CANCELLED_IDS], self._cancelled[-MAX_CANCELLED_IDS:]
            raise
        finally:
            self._in_use.difference_update(reserved)
        return outcome

    def _unused_value(self, id_kind: str, value: Any) -> Any:
        while (id_kind, json.encode(value)) in self._in_use:
            value = f"toolvet-{next(self._numbers)}"
        return value


async def _forward_remapped(
    server_ids: Json, client_ids: Json, forward: Forward, request: Message, context: Context
) -> Outcome:
    if context.related:
        context = structs.replace(context, related=partial(_relay_with_client_ids, client_ids, context.related))
    outcome = await forward(_with_ids(request, server_ids), context)
    if isinstance(outcome, Replied):
        return Replied(_with_ids(outcome.message, client_ids), outcome.delivery)
    return outcome


async def _relay_with_client_ids(ids: Json, related: Incoming, message: Message) -> Outcome:
    return await related(_with_ids(message, ids) if message.kind is MessageKind.NOTIFICATION else message)


def _with_ids(message: Message, ids: Json) -> Message:
    copy = Message.parse(message.raw)
    for container, key, id_kind in _id_locations(copy):
        if key in container and id_kind in ids:
            container[key] = ids[id_kind]
    return Message.of(copy.body)


def _id_locations(message: Message) -> Iterator[tuple[Json, str, str]]:
    """Yield each place that can hold an id or a progress token: the object, the key, and which of the two it is."""
    yield message.body, "id", "id"
    if message.method == "notifications/cancelled":
        yield message.params, "requestId", "id"
    yield message.meta, spec.META_SUBSCRIPTION, "id"
    yield as_object(message.result.get("_meta")), spec.META_SUBSCRIPTION, "id"
    yield message.meta if message.kind is MessageKind.REQUEST else message.params, _PROGRESS_TOKEN, _PROGRESS_TOKEN


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
