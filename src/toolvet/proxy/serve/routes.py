"""Route an HTTP request: find its server, its caller, its protocol revision and its session."""

from collections.abc import Hashable
from typing import TypeVar

from aiohttp import web

from toolvet.core.text import one_line
from toolvet.core.wire import Message, MessageKind, revisions
from toolvet.core.wire.framing import MAX_MESSAGE_BYTES, FrameTooLargeError
from toolvet.core.wire.headers import SESSION, VERSION
from toolvet.proxy.serve.connection import JSON_TYPE, HttpConnection
from toolvet.proxy.serve.legacy import LegacySession
from toolvet.proxy.serve.modern import ModernSession
from toolvet.proxy.serve.service import Caller, RequestRefused
from toolvet.proxy.serve.sessions import HttpSession, SessionTable
from toolvet.proxy.serve.sse import SseSession

S = TypeVar("S", bound=HttpSession)


class McpRoutes:
    """The request handlers for the paths /mcp, /sse and /messages."""

    def __init__(self, sessions: SessionTable) -> None:
        self._sessions = sessions
        self._service = sessions.service

    def definitions(self) -> list[web.RouteDef]:
        """Return the routes. If there is only one server, its paths also work without its name."""
        prefixes = ["/{server}", ""] if len(self._service.servers) == 1 else ["/{server}"]
        return [
            route
            for prefix in prefixes
            for route in (
                web.post(prefix + "/mcp", self._post),
                web.post(prefix + "/mcp/", self._post),
                web.get(prefix + "/mcp{slash:/?}", self._get, allow_head=False),
                web.delete(prefix + "/mcp{slash:/?}", self._delete),
                web.get(prefix + "/sse", self._get_sse, allow_head=False),
                web.post(prefix + "/messages", self._post_sse),
            )
        ]

    async def _server_and_caller(self, request: web.Request) -> tuple[str, Caller]:
        caller = await self._service.identify(request)
        names = self._service.servers
        server = request.match_info.get("server") or next(iter(names))
        if server not in names:
            raise RequestRefused(404, f'there is no server "{one_line(server)}" here, only: {", ".join(names)}')
        return server, caller

    def _require_session(self, session_type: type[S], key: Hashable, server: str, caller: Caller) -> S:
        session = self._sessions.find(session_type, key, server, caller)
        if session is None:
            raise RequestRefused(404, "this session is unknown or has expired: initialize again")
        return session

    async def _post(self, request: web.Request) -> web.StreamResponse:
        server, caller = await self._server_and_caller(request)
        message = await _read_message(request)
        if message.kind is MessageKind.INVALID:
            return _invalid_body_response(message)
        self._sessions.refuse_if_draining(message)
        return await self._session_for(request, message, server, caller).post(
            HttpConnection(request, caller.claims), message, _mcp_headers(request)
        )

    def _session_for(
        self, request: web.Request, message: Message, server: str, caller: Caller
    ) -> LegacySession | ModernSession:
        key, version = request.headers.get(SESSION), request.headers.get(VERSION)
        claims_modern = version is not None and version not in revisions.LEGACY
        if revisions.is_modern(message) or (claims_modern and key is None and message.method != "initialize"):
            shared = self._sessions.find(ModernSession, (server, caller), server, caller)
            return shared or self._sessions.open(ModernSession, server, caller)
        if message.method == "initialize" and message.kind is MessageKind.REQUEST:
            return self._sessions.open(LegacySession, server, caller)
        if key is None:
            raise RequestRefused(400, f"send initialize first, and then its {SESSION} header with each request")
        if claims_modern:
            raise RequestRefused(400, f"a session needs a {VERSION} of {', '.join(revisions.LEGACY)}")
        return self._require_session(LegacySession, key, server, caller)

    async def _session_from_header(self, request: web.Request) -> LegacySession:
        server, caller = await self._server_and_caller(request)
        if SESSION not in request.headers:
            raise RequestRefused(405, f"without {SESSION}, this address takes only POST", {"Allow": "POST"})
        return self._require_session(LegacySession, request.headers[SESSION], server, caller)

    async def _get(self, request: web.Request) -> web.StreamResponse:
        session = await self._session_from_header(request)
        return await session.get(HttpConnection(request), request.headers.get("Last-Event-ID"))

    async def _delete(self, request: web.Request) -> web.StreamResponse:
        self._sessions.end(await self._session_from_header(request))
        return web.Response()

    async def _get_sse(self, request: web.Request) -> web.StreamResponse:
        # A web page can send a GET without an Origin, as for an image, but not with this Accept header.
        connection = HttpConnection(request)
        server_and_caller = await self._server_and_caller(request)
        if not connection.accepts_events:
            raise RequestRefused(406, "this address needs Accept: text/event-stream")
        self._sessions.refuse_if_draining()
        post_path = request.rel_url.raw_path.removesuffix("sse") + "messages"
        return await self._sessions.open(SseSession, *server_and_caller).get(connection, post_path)

    async def _post_sse(self, request: web.Request) -> web.StreamResponse:
        server, caller = await self._server_and_caller(request)
        session = self._require_session(SseSession, request.query.get("session"), server, caller)
        message = await _read_message(request)
        if message.kind is MessageKind.INVALID:
            return _invalid_body_response(message)
        self._sessions.refuse_if_draining(message)
        return await session.post(HttpConnection(request, caller.claims), message, _mcp_headers(request))


async def _read_message(request: web.Request) -> Message:
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != JSON_TYPE:
        raise RequestRefused(415, f"the Content-Type must be {JSON_TYPE}")
    if (request.content_length or 0) > MAX_MESSAGE_BYTES:
        raise RequestRefused(413, str(FrameTooLargeError()))
    return Message.parse(await request.read())


def _invalid_body_response(message: Message) -> web.Response:
    code = revisions.PARSE_ERROR if message.body is None else revisions.INVALID_REQUEST
    return web.Response(
        status=400, body=message.error_reply(code, f"the body is {message.flaw}").raw, content_type=JSON_TYPE
    )


def _mcp_headers(request: web.Request) -> dict[str, str]:
    """Return the `Mcp-*` headers, except the session id.

    Repeated headers are joined, as HTTP defines, so that a later reader cannot pick a copy that was not checked.
    """
    found: dict[str, str] = {}
    for header, value in request.headers.items():
        name = header.lower()
        if name.startswith("mcp-") and name != SESSION:
            found[name] = f"{found[name]}, {value}" if name in found else value.strip(" \t")
    return found
