"""Stages for the modern era, in which headers mirror the body and no session tells clients apart."""

from asyncio import CancelledError
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from msgspec import json, structs

from toolvet.trace import Notice
from toolvet.wire import Context, Delivery, Forward, Incoming, Json, Kind, Message, Outcome, Replied, as_object, headers
from toolvet.wire import revisions as spec

MAX_ABANDONED = 4096
"""How many ids and progress tokens of cancelled requests stay reserved, because the server may still use them."""
_MAX_PAGES = 1000
_TOKEN = "progressToken"


class CheckHeaders:
    """A stage that refuses requests whose headers contradict the body, since a gateway may have trusted them."""

    def __init__(self) -> None:
        self._tools: dict[str, Json] = {}

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if refusal := self._refusal(message, context):
            return Replied(refusal, Delivery(status=400))
        outcome = await forward(message, context)
        if message.method == "tools/list" and isinstance(outcome, Replied):
            tools = outcome.message.result.get("tools")
            self._tools |= {str(as_object(tool).get("name")): as_object(tool) for tool in _as_list(tools)}
        return outcome

    def _refusal(self, message: Message, context: Context) -> Message | None:
        if message.kind is Kind.NOTIFICATION and not spec.is_modern(message):
            return None
        if message.kind is not Kind.NOTIFICATION and message.kind is not Kind.REQUEST:
            return message.error_reply(spec.INVALID_REQUEST, "the body must be one request or one notification")
        for key in (spec.META_VERSION, spec.META_CAPABILITIES):
            if key not in message.meta and message.kind is Kind.REQUEST:
                return message.error_reply(spec.INVALID_PARAMS, f"params._meta lacks {key}")
        mismatch = headers.mismatch(message, context.headers or {}, self._tools.get(message.tool or ""))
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
    listing = structs.replace(context, call=f"{context.call}-list", related=None)
    for page in range(_MAX_PAGES):
        listed = await forward(Message.request(f"toolvet-{listing.call}-{page}", "tools/list", params), listing)
        if not isinstance(listed, Replied) or (cursor := listed.message.result.get("nextCursor")) is None:
            break
        params = params | {"cursor": cursor}
    return await forward(message, context)


class KeepApart:
    """A stage that lets many clients share one stream. It replaces each id or progress token that is already in use."""

    def __init__(self) -> None:
        self._held: set[tuple[str, bytes]] = set()
        self._abandoned: list[tuple[str, bytes]] = []
        self._numbers = count(1)

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        if message.kind is not Kind.REQUEST:
            return await forward(message, context)
        theirs = {"id": message.id} | ({_TOKEN: message.meta[_TOKEN]} if _TOKEN in message.meta else {})
        ours = {role: self._free(role, value) for role, value in theirs.items()}
        claims = [(role, json.encode(value)) for role, value in ours.items()]
        self._held.update(claims)
        try:
            outcome = await (forward if ours == theirs else partial(_renamed, ours, theirs, forward))(message, context)
        except CancelledError:
            self._abandoned += claims
            claims, self._abandoned = self._abandoned[:-MAX_ABANDONED], self._abandoned[-MAX_ABANDONED:]
            raise
        finally:
            self._held.difference_update(claims)
        return outcome

    def _free(self, role: str, value: Any) -> Any:
        while (role, json.encode(value)) in self._held:
            value = f"toolvet-{next(self._numbers)}"
        return value


async def _renamed(ours: Json, theirs: Json, forward: Forward, request: Message, context: Context) -> Outcome:
    if context.related:
        context = structs.replace(context, related=partial(_pass_back, theirs, context.related))
    outcome = await forward(_with_names(request, ours), context)
    if isinstance(outcome, Replied):
        return Replied(_with_names(outcome.message, theirs), outcome.delivery)
    return outcome


async def _pass_back(names: Json, related: Incoming, message: Message) -> Outcome:
    return await related(_with_names(message, names) if message.kind is Kind.NOTIFICATION else message)


def _with_names(message: Message, names: Json) -> Message:
    copy = Message.parse(message.raw)
    for holder, key, role in _places(copy):
        if key in holder and role in names:
            holder[key] = names[role]
    return Message.of(copy.body)


def _places(message: Message) -> Iterator[tuple[Json, str, str]]:
    """Yield each place that can hold an id or a progress token: the object, the key, and which of the two it is."""
    yield message.body, "id", "id"
    yield message.meta, spec.META_SUBSCRIPTION, "id"
    yield as_object(message.result.get("_meta")), spec.META_SUBSCRIPTION, "id"
    yield message.meta if message.kind is Kind.REQUEST else message.params, _TOKEN, _TOKEN


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
