"""Find messages that a server could parse differently from the proxy.

A decision is only useful if the server acts on exactly the call that was decided. Parsers differ on repeated keys and
on the case of names, so an ambiguous message is refused.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from toolvet.text import one_line
from toolvet.wire import Kind, Message, headers

_ENVELOPES = {
    Kind.REQUEST: {"jsonrpc", "id", "method", "params"},
    Kind.NOTIFICATION: {"jsonrpc", "method", "params"},
    Kind.RESPONSE: {"jsonrpc", "id", "result", "error"},
}
_JUDGED = {"name", "arguments", "uri", "_meta", "task", "taskId", "inputResponses", "requestState", "cursor"}
_JUDGED |= {"ref", "notifications"}
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri", "resources/subscribe": "uri"}
_OF_ANY_REQUEST = {headers.SESSION, headers.VERSION}
_NO_PARAMS: dict[str, Any] = {}
_encode = msgspec.json.Encoder().encode


def oddity(message: Message) -> str | None:
    """Say why a message is malformed or ambiguous, or return None if it can be decided."""
    if message.flaw:
        return f"the message is {message.flaw}"
    if message.kind is Kind.BATCH:
        return "batches are not accepted: send each request alone"
    body, method = message.body, message.method
    if message.kind is Kind.NOTIFICATION and not (method or "").startswith("notifications/"):
        return f"{one_line(method or '')} needs an id"
    if not body.keys() <= _ENVELOPES[message.kind]:
        return f'a {message.kind.value} has no member "{one_line(min(body.keys() - _ENVELOPES[message.kind]))}"'
    if (repeated := _repeated_key(message)) is not None:
        return f'the key "{one_line(repeated)}" appears twice'
    params = body.get("params")
    if params is None:
        params = _NO_PARAMS
    elif type(params) is not dict:
        return "params must be an object"
    if not params.keys() <= _JUDGED and (alike := look_alike(params, _JUDGED)):
        return alike
    if member := _NAMED_BY.get(method or ""):
        if type(params.get(member)) is not str:
            return f'"{member}" must be a string'
        return None if type(params.get("arguments")) in (dict, type(None)) else '"arguments" must be an object'
    return look_alike([method or ""], _NAMED_BY)


def look_alike(names: Iterable[str], known: Iterable[str]) -> str | None:
    """Describe a name that a server could mistake for another, or return None.

    Go and .NET match names whatever their case, and C ends a name at a NUL.
    """
    folded = {_fold(name): name for name in known}
    for name in names:
        if (other := folded.setdefault(_fold(name), name)) != name and name not in known:
            return f'"{one_line(name)}" could be taken for "{one_line(other)}"'
    return None


def contradiction(request: Message, given: Mapping[str, str], tool: dict[str, Any] | None) -> str | None:
    """Say how a request's HTTP headers contradict its body, or return None. A later gateway may route by them."""
    if given.keys() <= _OF_ANY_REQUEST:
        return None
    return headers.mismatch(request, headers.mirror(request, tool) | _without_version(given), tool)


def on_one_line(message: Message) -> Message:
    """Encode a message afresh if it has a carriage return inside.

    A reader with universal newlines would take the text between two carriage returns for a message of its own.
    """
    return Message.of(message.body) if message.raw.find(b"\r", 0, -1) >= 0 else message


def _without_version(given: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in given.items() if name != headers.VERSION}


def _fold(name: str) -> str:
    return name.partition("\0")[0].strip().upper().casefold()


def _repeated_key(message: Message) -> str | None:
    # Each member has one colon, and decoding drops the members that repeat. So equal counts settle it, unless
    # an escape stands for a colon.
    raw = message.raw
    if raw.count(b":") == _encode(message.body).count(b":") and raw.find(b"\\u003") < 0:
        return None
    repeated: list[str] = []

    def note(pairs: list[tuple[str, Any]]) -> None:
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                repeated.append(key)
            seen.add(key)

    json.loads(raw, object_pairs_hook=note)
    return repeated[0] if repeated else None
