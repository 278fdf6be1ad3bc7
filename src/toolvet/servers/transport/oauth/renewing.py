"""Decide when to get a new token: shortly before the old one expires, and after a server has refused it.

All requests that need a token wait for the same renewal. It runs as a task of its own, so cancelling a request cannot
interrupt it between using a single-use refresh token and storing the next one.
"""

import asyncio
import time
from abc import ABC, abstractmethod

from msgspec import structs

from toolvet.config import Target
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.tokens import AccessToken

_RETRY_EARLY_RENEWAL_S = 5
_SHARE_OF_TIMEOUT = 0.8
"""The wait for a token ends before the request times out, so that a slow issuer is not taken for a hung server."""


class RenewingCredentials(ABC):
    """The base class of credentials that renew their token. A subclass implements `_obtain_token`."""

    close_timeout_s: float = 0
    """How long `close` waits for a renewal that is in progress."""

    def __init__(self, target: Target) -> None:
        self.token_timeout_s = min(target.timeout_s, target.start_timeout_s) * _SHARE_OF_TIMEOUT
        self._target = target
        self._token: AccessToken | None = None
        self._started = False
        self._renewal: asyncio.Task[None] | None = None

    @abstractmethod
    async def _obtain_token(self, refusal: AuthRefusal | None) -> AccessToken | None:
        """Return the first token, or one to replace `self._token`. Return None if no token is available."""

    async def token(self) -> str | None:
        if not self._started or (self._token and self._token.needs_renewal(time.time())):
            try:
                await self._renew(None)
            except CredentialsError:
                if self._token is None or self._token.has_expired(time.time()):
                    raise
                retry_at = min(time.time() + _RETRY_EARLY_RENEWAL_S, self._token.expires_at or 0)
                self._token = structs.replace(self._token, renew_at=retry_at)
        return self._token_value

    async def handle_refusal(self, token: str | None, refusal: AuthRefusal) -> bool:
        if self._token_value == token and (refusal.status == 401 or refusal.wants_scope or token is None):
            await self._renew(refusal)
        return self._token_value != token

    async def close(self) -> None:
        if self._renewal:
            try:
                await asyncio.wait([self._renewal], timeout=self.close_timeout_s)
            finally:
                self._renewal.cancel()
                await asyncio.gather(self._renewal, return_exceptions=True)

    @property
    def _token_value(self) -> str | None:
        return self._token.value if self._token else None

    async def _renew(self, refusal: AuthRefusal | None) -> None:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._replace_token(refusal))
        renewal = self._renewal
        await asyncio.wait([renewal], timeout=self.token_timeout_s)
        if not renewal.done() or renewal.cancelled():
            raise CredentialsError(f"no token came within {self.token_timeout_s:g} s.")
        renewal.result()

    async def _replace_token(self, refusal: AuthRefusal | None) -> None:
        self._token = await self._obtain_token(refusal) or self._token
        self._started = True
