"""Adapt recorded messages to the current client: its ids, its progress tokens and its protocol era."""

from toolvet.replay.matching import Library
from toolvet.wire import Id, Json, Message, as_object
from toolvet.wire import revisions as spec

_MODERN_MARKS = ("resultType", "ttlMs", "cacheScope")


def fit_reply(recorded: Message, request: Message) -> Message:
    if recorded.error is not None or not isinstance(recorded.body.get("result"), dict):
        return Message.of(recorded.body | {"id": request.id})
    result = recorded.result
    if request.method == "initialize":
        result = result | {"protocolVersion": _agreed_revision(request, result.get("protocolVersion"))}
    elif spec.is_modern(request) and "resultType" not in result:
        return spec.own_reply(request, result)
    elif not spec.is_modern(request) and result.get("resultType") == "complete":
        result = {key: value for key, value in result.items() if key not in _MODERN_MARKS}
    return Message.of(recorded.body | {"id": request.id, "result": result})


def fit_notification(recorded: Message, request: Message) -> Message | None:
    """Give a progress notification this request's token. Return None if the client did not ask for progress."""
    if recorded.method != "notifications/progress":
        return recorded
    token = request.meta.get("progressToken")
    return None if token is None else _with_params(recorded, {"progressToken": token})


def in_subscription(recorded: Message, subscription: Id | None) -> Message:
    """Label a recorded notification with the id of the client's subscription."""
    return _with_params(recorded, {"_meta": recorded.meta | {spec.META_SUBSCRIPTION: subscription}})


def greeting(library: Library, request: Message) -> Message:
    """Build a reply to `initialize` for a recording that has none, such as a recording of the modern era."""
    discovered = next((take.reply.result for take in library.of_method("server/discover") if take.reply), {})
    unnamed = {"name": "toolvet mock", "version": "0"}
    result = {
        "protocolVersion": _agreed_revision(request, spec.LEGACY[-1]),
        "capabilities": discovered.get("capabilities", {"tools": {}}),
        "serverInfo": as_object(discovered.get("_meta")).get(spec.META_SERVER, unnamed),
    }
    return request.reply(result | {key: discovered[key] for key in ("instructions",) if key in discovered})


def _agreed_revision(request: Message, recorded: object) -> object:
    """Return the recorded revision, or the client's if that is older, because clients refuse newer revisions."""
    asked = request.params.get("protocolVersion")
    return asked if asked in spec.LEGACY and recorded in spec.LEGACY and str(asked) < str(recorded) else recorded


def _with_params(message: Message, params: Json) -> Message:
    return Message.of(message.body | {"params": message.params | params})
