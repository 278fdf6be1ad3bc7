"""Connect to a server at a URL: start it if it has a command, and detect which HTTP transport it uses."""

import asyncio
from collections.abc import Callable

from toolvet.config import Target
from toolvet.core.process import Command, Launcher
from toolvet.core.trace import Masker
from toolvet.core.wire import Cause, Context, Endpoint, Incoming, Message, NotSent, Outcome
from toolvet.servers.transport.http_client import HttpClient
from toolvet.servers.transport.oauth import Credentials
from toolvet.servers.transport.server_process import LaunchError, ServerChildProcess
from toolvet.servers.transport.sse import SseEndpoint
from toolvet.servers.transport.streamable import StreamableEndpoint

_POLL_S = 0.05
_SSE_FALLBACK_STATUSES = (400, 404, 405)


class RemoteEndpoint:
    """The endpoint of an HTTP server. Unless a transport is configured, it tries Streamable HTTP and then HTTP+SSE."""

    def __init__(
        self,
        target: Target,
        launcher: Launcher,
        masker: Masker | None,
        on_stderr: Callable[[bytes], None] | None,
        credentials: Credentials | None,
    ) -> None:
        self._target = target
        self._launcher = launcher
        self._server = ServerChildProcess(on_stderr)
        self._exit: asyncio.Future[int] | None = None
        self._failure: NotSent | None = None
        self._http = HttpClient(target, masker, credentials)
        self._inner: Endpoint = (SseEndpoint if target.transport == "sse" else StreamableEndpoint)(self._http)

    @property
    def transport(self) -> str:
        return self._inner.transport

    @property
    def closed(self) -> bool:
        return self._failure is not None or self._inner.closed or (self._exit is not None and self._exit.done())

    @property
    def redirected_url(self) -> str | None:
        """Where the server has redirected the configured URL, without the user and the query, which may be secret."""
        url = self._http.redirected_url
        return None if url is None else str(url.with_user(None).with_query(None))

    def stderr_tail(self) -> str:
        return self._server.stderr_tail()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming
        try:
            if self._target.command:
                await self._start(self._target.command)
        except LaunchError as error:
            self._failure = NotSent(Cause.UNREACHABLE, str(error))
        else:
            await self._inner.open(incoming)

    async def send(self, message: Message, context: Context) -> Outcome:
        outcome = self._failure or await self._inner.send(message, context)
        if message.method == "initialize" and self._may_be_sse(outcome):
            sse = SseEndpoint(self._http)
            await sse.open(self._incoming)
            if not sse.closed:
                self._inner = sse
                return await sse.send(message, context)
            await sse.close()
        return outcome

    async def close(self) -> None:
        try:
            await self._inner.close()
        finally:
            await self._http.close()
            if self._exit:
                await self._server.stop()

    def _may_be_sse(self, outcome: Outcome) -> bool:
        refused = (
            isinstance(outcome, NotSent) and outcome.delivery and outcome.delivery.status in _SSE_FALLBACK_STATUSES
        )
        return bool(refused) and self._target.transport is None and self.transport == "http"

    async def _start(self, command: Command) -> None:
        address = f"{self._http.url.host}:{self._http.url.port}"
        if await self._is_listening():
            raise LaunchError(f"something else already listens on {address}. Stop it, or leave out the command.")
        await self._server.start(command, self._launcher)
        self._exit = asyncio.ensure_future(self._server.process.wait())
        deadline = asyncio.get_running_loop().time() + self._target.start_timeout_s
        while not await self._is_listening():
            if self._exit.done():
                raise LaunchError(await self._server.exit_reason())
            if asyncio.get_running_loop().time() > deadline:
                raise LaunchError(f"the server started, but nothing listens on {address}{self.stderr_tail()}")
            await asyncio.sleep(_POLL_S)

    async def _is_listening(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(self._http.url.host, self._http.url.port)
        except OSError:
            return False
        writer.close()
        return True
