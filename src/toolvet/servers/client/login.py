"""Log in to a server through the user's browser, and check that the server accepts the token."""

from msgspec import structs

from toolvet.config import Target
from toolvet.core.errors import UsageError
from toolvet.core.process import Launcher, launch
from toolvet.servers.client.connect import connect
from toolvet.servers.transport.oauth.browser_login import BrowserLogin, OpenBrowser
from toolvet.servers.transport.oauth.grant import OAuthGrant
from toolvet.servers.transport.oauth.stored_login import StoredLogin

LOGIN_TIMEOUT_S = 375
"""The timeout of a request during a login. It leaves the user five minutes in the browser."""


async def log_in(
    target: Target, browser: OpenBrowser, scopes: tuple[str, ...] = (), launcher: Launcher = launch
) -> OAuthGrant:
    """Log in and return the grant. An earlier login stays in place until the new one is granted."""
    require_login_auth(target)
    target = structs.replace(target, timeout_s=LOGIN_TIMEOUT_S, start_timeout_s=LOGIN_TIMEOUT_S)
    login = BrowserLogin(target, browser, scopes)
    async with connect(target, launcher=launcher, credentials=login) as session:
        await session.list("tools/list")
        return login.grant or await login.log_in_unprompted()


async def log_out(target: Target) -> bool:
    """Delete the stored login. Return False if there was none."""
    require_login_auth(target)
    return await StoredLogin(target).file.delete()


def require_login_auth(target: Target) -> None:
    if not target.url:
        raise UsageError(f'server "{target.name}" has no "url". A stdio server takes its credentials from "env".')
    auth_method = target.auth and target.auth.method
    if auth_method != "login" and (auth_method or target.has_authorization_header):
        source = f'"auth.{auth_method}"' if auth_method else "its Authorization header"
        raise UsageError(f'server "{target.name}" gets its token from {source}, so a login would never be used.')
