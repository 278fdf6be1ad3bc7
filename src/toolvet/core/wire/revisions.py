"""The five protocol revisions, their two eras, and the names that the specification fixes."""

from toolvet.core.wire.message import Json, Message

LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
"""The revisions in which a session opens with `initialize`."""
MODERN = ("2026-07-28",)
"""The revisions that have no handshake: each request states its revision in `_meta`."""
REVISIONS = LEGACY + MODERN

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
CLIENT_CREDENTIALS_EXTENSION = "io.modelcontextprotocol/oauth-client-credentials"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
MODERN_ERRORS = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION)

LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
"""Each paginated method, and the member of its result that holds the items."""
CACHEABLE = frozenset({*LISTS, "server/discover", "resources/read"})


def is_modern(request: Message) -> bool:
    return META_VERSION in request.meta


def build_reply(request: Message, result: Json) -> Message:
    """Build a reply that comes from toolvet instead of a server, with the members that the caller's era requires."""
    if not is_modern(request):
        return request.reply(result)
    cache_hints = {"ttlMs": 0, "cacheScope": "private"} if request.method in CACHEABLE else {}
    return request.reply({"resultType": "complete", **result, **cache_hints})


def tool_error(request: Message, text: str, meta: Json | None = None) -> Message:
    """Build an `isError` result, which unlike a JSON-RPC error is meant to reach the model."""
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return build_reply(request, result | ({"_meta": meta} if meta else {}))
