"""Log in to a server through the user's browser, and check that the server accepts the token."""

from msgspec import structs

from toolvet.client.connect import connect
from toolvet.config import Target
from toolvet.errors import UsageError
from toolvet.transport.oauth.browser_login import Browser, BrowserLogin
from toolvet.transport.oauth.grant import Grant
from toolvet.transport.oauth.stored_login import StoredLogin

PATIENCE_S = 375
"""The timeout of a request during a login. It leaves the user five minutes in the browser."""


async def log_in(target: Target, browser: Browser, scopes: tuple[str, ...] = ()) -> Grant:
    """Log in and return the grant. An earlier login stays in place until the new one is granted."""
    _require_login(target)
    target = structs.replace(target, timeout_s=PATIENCE_S, start_timeout_s=PATIENCE_S)
    login = BrowserLogin(target, browser, scopes)
    async with connect(target, credentials=login) as session:
        await session.list("tools/list")
        return login.grant or await login.volunteer()


async def log_out(target: Target) -> bool:
    """Delete the stored login. Return False if there was none."""
    _require_login(target)
    return await StoredLogin(target).file.delete()


def _require_login(target: Target) -> None:
    if not target.url:
        raise UsageError(f'server "{target.name}" has no "url". A stdio server takes its credentials from "env".')
    way = target.auth and target.auth.way
    if way != "login" and (way or target.has_authorization_header):
        source = f'"auth.{way}"' if way else "its Authorization header"
        raise UsageError(f'server "{target.name}" gets its token from {source}, so a login would never be used.')
