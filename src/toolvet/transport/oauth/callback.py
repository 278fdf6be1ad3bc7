"""The loopback address to which a browser brings the authorization server's answer (RFC 8252)."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hmac import compare_digest
from secrets import token_urlsafe

from aiohttp import web

from toolvet.transport.oauth.credentials import CredentialsError


class Callback:
    def __init__(self) -> None:
        self.url = ""
        self.state = token_urlsafe(32)
        self.answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def receive(self, request: web.Request) -> web.Response:
        """Any page can send a browser here, so a request without our `state` changes nothing."""
        state = request.query.get("state", "")
        if self.answer.done() or not (state.isascii() and compare_digest(state, self.state)):
            return web.Response(status=400, text="This is not the answer that toolvet is waiting for.")
        self.answer.set_result(dict(request.query))
        return web.Response(text="toolvet has the answer. Close this page and return to the terminal.")


@asynccontextmanager
async def listening(port: int) -> AsyncIterator[Callback]:
    callback, application = Callback(), web.Application()
    application.router.add_get("/callback", callback.receive)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise CredentialsError(f"cannot listen on port {port} for the browser's return: {cause}.") from None
        callback.url = f"http://127.0.0.1:{runner.addresses[0][1]}/callback"
        yield callback
    finally:
        await runner.cleanup()
