"""Use the tokens that `toolvet login` stored, and refresh them for as long as the authorization server allows."""

import shlex
import time

from toolvet.config import Target
from toolvet.config.auth import Login
from toolvet.text import one_line
from toolvet.transport.oauth.credentials import CredentialsError, Refusal
from toolvet.transport.oauth.grant import DeniedError, Grant
from toolvet.transport.oauth.renewing import Renewing
from toolvet.transport.oauth.store import GrantFile
from toolvet.transport.oauth.tokens import Token


class StoredLogin(Renewing):
    """Credentials from an earlier `toolvet login`. They supply no token if the user has not logged in."""

    grace_s = 10

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._client = (target.auth and target.auth.login) or Login()
        self.file = GrantFile("login", (target.url or "").rstrip("/"), self._client.client_id or "")
        self._log_in = f"toolvet login {shlex.quote(target.name)}"

    async def _obtain(self, refusal: Refusal | None) -> Token | None:
        if (grant := self.file.read()) is None:
            return None
        if self._is_news(grant):
            return grant.token
        if refusal and refusal.wants_scope:
            flags = "".join(f" --scope {shlex.quote(scope)}" for scope in refusal.scopes)
            raise CredentialsError(f"the login lacks a required scope. Run `{one_line(self._log_in + flags)}`.")
        return await self._refresh()

    def _is_news(self, grant: Grant) -> bool:
        return grant.token is not None and grant.token.value != self._value and not grant.token.is_due(time.time())

    async def _refresh(self) -> Token | None:
        async with self.file.locked():
            if (grant := self.file.read()) is None:
                return None
            if self._is_news(grant):
                return grant.token
            self._token = grant.token  # If the refresh fails, this token is used until it expires.
            if not grant.refresh_token:
                raise DeniedError(f"the login has expired, and has no refresh token. Run `{self._log_in}`.")
            try:
                form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token}
                grant = await grant.redeem(form, self._client)
            except DeniedError as error:
                raise DeniedError(f"the login has ended: {error} Run `{self._log_in}`.") from None
            self.file.write(grant)
            return grant.token
