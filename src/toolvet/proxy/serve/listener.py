"""Listen for HTTP clients. One periodic sweep expires sessions, drops stalled clients and sends keep-alives."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from urllib.parse import quote

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from toolvet.core.errors import UsageError
from toolvet.core.wire.framing import MAX_MESSAGE_BYTES
from toolvet.core.wire.revisions import INVALID_REQUEST
from toolvet.proxy.serve.origins import OriginChecker
from toolvet.proxy.serve.routes import McpRoutes
from toolvet.proxy.serve.service import RequestRefused, Service
from toolvet.proxy.serve.sessions import IDLE_S, SessionTable

HEALTH_PATH = "/healthz"
SWEEP_S = 15.0
STALLED_SWEEPS = 4
"""A client that has read nothing for this many sweeps, with output waiting, is disconnected."""

MAX_HEADER_BYTES = 64 * 1024
"""The limit for one header. A JWT that lists a user's groups can be far longer than the usual 8 KiB."""

# A malformed request is answered with 400. Its traceback is of no use, and may quote a token.
_LOGGER = logging.getLogger(__name__)
_LOGGER.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class HttpListener:
    """An HTTP server that offers a `Service` over Streamable HTTP and HTTP+SSE."""

    def __init__(
        self,
        service: Service,
        host: str,
        *,
        routes: Iterable[web.AbstractRouteDef] = (),
        allowed_hosts: Iterable[str] = (),
        idle_s: float | None = None,
    ) -> None:
        idle_s = idle_s or IDLE_S
        self.base_url = ""
        self.needs_restart: Callable[[], Awaitable[object]] | None = None
        """Tells `/healthz` whether the configuration has changed in a way that only a restart takes up."""
        self._host = host
        self._sweep_s = min(SWEEP_S, idle_s / 2)
        self._origins = OriginChecker(host, allowed_hosts)
        self._sessions = SessionTable(service, asyncio.get_running_loop().time, idle_s)
        self._stalled_writes: dict[asyncio.Transport, tuple[int, int]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        app = web.Application(middlewares=[self._check_origin], client_max_size=MAX_MESSAGE_BYTES)
        app.add_routes([web.get(HEALTH_PATH, self._health), *routes, *McpRoutes(self._sessions).definitions()])
        self._runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=1,
            max_field_size=MAX_HEADER_BYTES,
            logger=_LOGGER,
        )

    def url(self, server: str, transport: str = "http") -> str:
        return f"{self.base_url}/{quote(server, safe='')}/{'sse' if transport == 'sse' else 'mcp'}"

    async def start(self, port: int) -> None:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, self._host, port, backlog=1024).start()
        except OSError as error:
            raise UsageError(
                f"cannot listen on {self._host}:{port}: {error.strerror}. Choose another address; port 0 takes any."
            ) from None
        host, port = self._runner.addresses[0][:2]
        self.base_url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._tasks.add(asyncio.create_task(self._sweep_forever()))

    async def drain(self, limit_s: float) -> bool:
        """Take no new calls, and wait until the open ones have ended. Return False if some have not in time.

        The port stays open, since a call may be waiting for an approval or for its client's answer.
        """
        self._sessions.is_draining = True
        deadline = self._sessions.clock() + limit_s
        while (is_busy := self._is_busy()) and self._sessions.clock() < deadline:
            await asyncio.sleep(0.02)
        return not is_busy

    def _is_busy(self) -> bool:
        handlers = self._runner.server.connections if self._runner.server else ()
        has_unsent = any(each.transport and each.transport.get_write_buffer_size() for each in handlers)
        return has_unsent or any(session.has_open_calls for session in self._sessions)

    async def _health(self, _: web.Request) -> web.Response:
        """Answer anyone, and so name nothing."""
        is_draining = self._sessions.is_draining
        body = {
            "status": "draining" if is_draining else "ok",
            "restart_needed": bool(self.needs_restart and await self.needs_restart()),
        }
        return web.json_response(body, status=503 if is_draining else 200, headers={"Cache-Control": "no-store"})

    @web.middleware
    async def _check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != HEALTH_PATH:  # A load balancer's check may name any host.
                self._origins.check(request.headers.get("Host", ""), request.headers.get("Origin"))
            return await handler(request)
        except RequestRefused as refusal:
            body = {"jsonrpc": "2.0", "id": None, "error": {"code": INVALID_REQUEST, "message": refusal.text}}
            return web.json_response(body, status=refusal.status, headers=refusal.headers)

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(self._sweep_s)
            self._sessions.expire()
            self._drop_stalled_clients()
            for connection in (each for session in self._sessions for each in session.connections):
                task = asyncio.create_task(connection.keep_alive())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    def _drop_stalled_clients(self) -> None:
        before, self._stalled_writes = self._stalled_writes, {}
        for handler in self._runner.server.connections if self._runner.server else ():
            if (transport := handler.transport) and (size := transport.get_write_buffer_size()):
                earlier_size, sweeps = before.get(transport, (0, 0))
                self._stalled_writes[transport] = (size, sweeps + 1 if size >= earlier_size else 0)
                if self._stalled_writes[transport][1] > STALLED_SWEEPS:
                    transport.abort()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for site in self._runner.sites:
            await site.stop()
        await self._sessions.close()
        await self._runner.cleanup()
        await self._sessions.close()  # A kept-alive connection may have opened a session meanwhile.
