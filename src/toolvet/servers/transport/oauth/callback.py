"""The loopback listener to which the authorization server redirects the browser after a login (RFC 8252)."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from secrets import token_urlsafe

from aiohttp import web
from yarl import URL

from toolvet.config.auth import LoginSettings
from toolvet.core.text import one_line
from toolvet.servers.transport.oauth.credentials import CredentialsError


class LoginCallback:
    """The redirect URL of one login, and the query parameters that the browser brings to it."""

    def __init__(self) -> None:
        self.url = ""
        self.state = token_urlsafe(32)
        self.query: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def receive(self, request: web.Request) -> web.Response:
        """Accept the redirect. Any web page can send a browser here, so a request without our `state` is refused."""
        state = request.query.get("state", "")
        if self.query.done() or not (state.isascii() and compare_digest(state, self.state)):
            return web.Response(status=400, text="This request does not belong to a pending toolvet login.")
        self.query.set_result(dict(request.query))
        return web.Response(text="toolvet received the login's result. You can close this page.")


@asynccontextmanager
async def serve_callback(settings: LoginSettings) -> AsyncIterator[LoginCallback]:
    """Listen at the configured redirect URI, or else at `/callback` on 127.0.0.1."""
    url = _parse_redirect_uri(settings.redirect_uri or f"http://127.0.0.1:{settings.port}/callback")
    callback, application = LoginCallback(), web.Application()
    application.router.add_get("/{path:.*}", callback.receive)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1" if url.host == "localhost" else url.host, url.port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise CredentialsError(f"cannot listen on port {url.port} for the login's redirect: {cause}.") from None
        if url.host == "localhost":
            with suppress(OSError):  # A browser may try either address first, and the machine may lack IPv6.
                await web.TCPSite(runner, "::1", url.port).start()
        callback.url = settings.redirect_uri or str(url.with_port(runner.addresses[0][1]))
        yield callback
    finally:
        await runner.cleanup()


def _parse_redirect_uri(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1"):
            return url
    raise CredentialsError(
        f"toolvet cannot receive a login at {one_line(text)}. Register a redirect URI such as "
        'http://localhost:8080/callback for the client, and set it as "redirect_uri" under auth.login.'
    )
