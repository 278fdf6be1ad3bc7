"""Keep a server from being told of client capabilities that the policy would not let it use.

A server that is told of `roots` asks for them, and fails when it is refused. One that is not told does without.
"""

from toolvet.core.wire import Json, Message, as_object
from toolvet.core.wire.revisions import META_CAPABILITIES
from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement
from toolvet.proxy.policy.call import SERVER_REQUESTS


class CapabilityFilter:
    """Removes denied capabilities from `initialize`, and from the `_meta` of each modern request."""

    def __init__(self, enforcement: SessionEnforcement) -> None:
        self._enforcement = enforcement
        self._reported: set[str] = set()

    def apply(self, request: Message) -> Message:
        """Return the request itself if it declares nothing that is denied, and otherwise a copy without that."""
        is_handshake = request.method == "initialize"
        declared = as_object(
            request.params.get("capabilities") if is_handshake else request.meta.get(META_CAPABILITIES)
        )
        may_pass = self._enforcement.may_pass
        denied = {
            name for name in SERVER_REQUESTS.values() if name in declared and not may_pass("server_request", name)
        }
        if not denied:
            return request
        self._report(denied)
        kept = _without(declared, denied)
        change = {"capabilities": kept} if is_handshake else {"_meta": request.meta | {META_CAPABILITIES: kept}}
        return Message.of(request.body | {"params": request.params | change})

    def _report(self, denied: set[str]) -> None:
        if names := ", ".join(sorted(denied - self._reported)):
            self._reported |= denied
            self._enforcement.shared.emit_notice_once(
                "capabilities_withheld",
                f'"{self._enforcement.server}" is not told that the client offers {names}, because no rule allows '
                f"that. To allow it, add a rule with `server_requests: [{names}]`.",
            )


def _without(capabilities: Json, denied: set[str]) -> Json:
    """Remove capabilities, and also the client's offer to run their requests as MCP tasks."""
    kept = {name: value for name, value in capabilities.items() if name not in denied}
    if task_requests := as_object(as_object(kept.get("tasks")).get("requests")):
        kept["tasks"] = kept["tasks"] | {"requests": _without(task_requests, denied)}
    return kept
