"""Find messages that a server could parse differently from the proxy.

A decision is only useful if the server acts on exactly the call that was decided. Parsers differ on repeated keys and
on the case of names, so an ambiguous message is refused.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from toolvet.core.text import one_line
from toolvet.core.wire import Message, MessageKind, headers

_ALLOWED_MEMBERS = {
    MessageKind.REQUEST: {"jsonrpc", "id", "method", "params"},
    MessageKind.NOTIFICATION: {"jsonrpc", "method", "params"},
    MessageKind.RESPONSE: {"jsonrpc", "id", "result", "error"},
}
_CHECKED_PARAMS = {"name", "arguments", "uri", "_meta", "task", "taskId", "inputResponses", "requestState", "cursor"}
_CHECKED_PARAMS |= {"ref", "notifications"}
_NAME_KEYS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri", "resources/subscribe": "uri"}
_COMMON_HEADERS = {headers.SESSION, headers.VERSION}
_NO_PARAMS: dict[str, Any] = {}
_encode = msgspec.json.Encoder().encode


def find_ambiguity(message: Message) -> str | None:
    """Say why a message is malformed or ambiguous, or return None if it can be decided."""
    if message.flaw:
        return f"the message is {message.flaw}"
    if message.kind is MessageKind.BATCH:
        return "batches are not accepted: send each request alone"
    body, method = message.body, message.method
    if message.kind is MessageKind.NOTIFICATION and not (method or "").startswith("notifications/"):
        return f"{one_line(method or '')} needs an id"
    if not body.keys() <= _ALLOWED_MEMBERS[message.kind]:
        return f'a {message.kind.value} has no member "{one_line(min(body.keys() - _ALLOWED_MEMBERS[message.kind]))}"'
    if (repeated := _find_repeated_key(message)) is not None:
        return f'the key "{one_line(repeated)}" appears twice'
    params = body.get("params")
    if params is None:
        params = _NO_PARAMS
    elif type(params) is not dict:
        return "params must be an object"
    if not params.keys() <= _CHECKED_PARAMS and (look_alike := find_look_alike(params, _CHECKED_PARAMS)):
        return look_alike
    if member := _NAME_KEYS.get(method or ""):
        if type(params.get(member)) is not str:
            return f'"{member}" must be a string'
        return None if type(params.get("arguments")) in (dict, type(None)) else '"arguments" must be an object'
    return find_look_alike([method or ""], _NAME_KEYS)


def find_look_alike(names: Iterable[str], known: Iterable[str]) -> str | None:
    """Describe a name that a server could mistake for another, or return None.

    Go and .NET match names whatever their case, and C ends a name at a NUL.
    """
    folded = {_fold_name(name): name for name in known}
    for name in names:
        if (other := folded.setdefault(_fold_name(name), name)) != name and name not in known:
            return f'"{one_line(name)}" could be taken for "{one_line(other)}"'
    return None


def find_header_mismatch(request: Message, http_headers: Mapping[str, str], tool: dict[str, Any] | None) -> str | None:
    """Say how a request's HTTP headers contradict its body, or return None. A later gateway may route by them."""
    if http_headers.keys() <= _COMMON_HEADERS:
        return None
    return headers.find_mismatch(request, headers.build_headers(request, tool) | _without_version(http_headers), tool)


def to_single_line(message: Message) -> Message:
    """Encode a message afresh if it has a carriage return inside.

    A reader with universal newlines would take the text between two carriage returns for a message of its own.
    """
    return Message.of(message.body) if message.raw.find(b"\r", 0, -1) >= 0 else message


def _without_version(http_headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in http_headers.items() if name != headers.VERSION}


def _fold_name(name: str) -> str:
    return name.partition("\0")[0].strip().upper().casefold()


def _find_repeated_key(message: Message) -> str | None:
    # Each member has one colon, and decoding drops the members that repeat. So equal counts settle it, unless
    # an escape stands for a colon.
    raw = message.raw
    if raw.count(b":") == _encode(message.body).count(b":") and raw.find(b"\\u003") < 0:
        return None
    repeated: list[str] = []

    def collect_repeats(pairs: list[tuple[str, Any]]) -> None:
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                repeated.append(key)
            seen.add(key)

    json.loads(raw, object_pairs_hook=collect_repeats)
    return repeated[0] if repeated else None
