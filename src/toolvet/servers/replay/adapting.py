"""Adapt recorded messages to the current client: its ids, its progress tokens and its protocol era."""

from toolvet.core.wire import Id, Json, Message, as_object
from toolvet.core.wire import revisions as spec
from toolvet.servers.replay.matching import ExchangeIndex

_MODERN_RESULT_KEYS = ("resultType", "ttlMs", "cacheScope")


def adapt_reply(recorded: Message, request: Message) -> Message:
    if recorded.error is not None or not isinstance(recorded.body.get("result"), dict):
        return Message.of(recorded.body | {"id": request.id})
    result = recorded.result
    if request.method == "initialize":
        result = result | {"protocolVersion": _negotiate_revision(request, result.get("protocolVersion"))}
    elif spec.is_modern(request) and "resultType" not in result:
        return spec.build_reply(request, result)
    elif not spec.is_modern(request) and result.get("resultType") == "complete":
        result = {key: value for key, value in result.items() if key not in _MODERN_RESULT_KEYS}
    return Message.of(recorded.body | {"id": request.id, "result": result})


def adapt_notification(recorded: Message, request: Message) -> Message | None:
    """Give a progress notification this request's token. Return None if the client did not ask for progress."""
    if recorded.method != "notifications/progress":
        return recorded
    token = request.meta.get("progressToken")
    return None if token is None else _with_params(recorded, {"progressToken": token})


def with_subscription_id(recorded: Message, subscription: Id | None) -> Message:
    """Label a recorded notification with the id of the client's subscription."""
    return _with_params(recorded, {"_meta": recorded.meta | {spec.META_SUBSCRIPTION: subscription}})


def build_initialize_reply(index: ExchangeIndex, request: Message) -> Message:
    """Build a reply to `initialize` for a recording that has none, such as a recording of the modern era."""
    discovered = next((exchange.reply.result for exchange in index.of_method("server/discover") if exchange.reply), {})
    default_info = {"name": "toolvet mock", "version": "0"}
    result = {
        "protocolVersion": _negotiate_revision(request, spec.LEGACY[-1]),
        "capabilities": discovered.get("capabilities", {"tools": {}}),
        "serverInfo": as_object(discovered.get("_meta")).get(spec.META_SERVER, default_info),
    }
    return request.reply(result | {key: discovered[key] for key in ("instructions",) if key in discovered})


def _negotiate_revision(request: Message, recorded: object) -> object:
    """Return the recorded revision, or the client's if that is older, because clients refuse newer revisions."""
    requested = request.params.get("protocolVersion")
    return (
        requested
        if requested in spec.LEGACY and recorded in spec.LEGACY and str(requested) < str(recorded)
        else recorded
    )


def _with_params(message: Message, params: Json) -> Message:
    return Message.of(message.body | {"params": message.params | params})
