"""Use the tokens that `toolvet login` stored, and refresh them for as long as the authorization server allows."""

import shlex
import time

from toolvet.config import Target
from toolvet.config.auth import LoginSettings
from toolvet.core.text import one_line
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.grant import OAuthGrant, TokenDeniedError
from toolvet.servers.transport.oauth.renewing import RenewingCredentials
from toolvet.servers.transport.oauth.store import GrantFile
from toolvet.servers.transport.oauth.tokens import AccessToken


class StoredLogin(RenewingCredentials):
    """Credentials from an earlier `toolvet login`. They supply no token if the user has not logged in.

    A login that another command makes has its own `file`, and names that `login_command` in its errors.
    """

    close_timeout_s = 10

    def __init__(self, target: Target, file: GrantFile | None = None, login_command: str | None = None) -> None:
        super().__init__(target)
        self._client = (target.auth and target.auth.login) or LoginSettings()
        self.file = file or GrantFile("login", (target.url or "").rstrip("/"), self._client.client_id or "")
        self._login_command = login_command or f"toolvet login {shlex.quote(target.name)}"

    async def _obtain_token(self, refusal: AuthRefusal | None) -> AccessToken | None:
        if (grant := self.file.read()) is None:
            return None
        if self._has_fresh_token(grant):
            return grant.token
        if refusal and refusal.wants_scope:
            flags = "".join(f" --scope {shlex.quote(scope)}" for scope in refusal.scopes)
            raise CredentialsError(f"the login lacks a required scope. Run `{one_line(self._login_command + flags)}`.")
        return await self._refresh()

    def _has_fresh_token(self, grant: OAuthGrant) -> bool:
        return (
            grant.token is not None
            and grant.token.value != self._token_value
            and not grant.token.needs_renewal(time.time())
        )

    async def _refresh(self) -> AccessToken | None:
        async with self.file.locked():
            if (grant := self.file.read()) is None:
                return None
            if self._has_fresh_token(grant):
                return grant.token
            self._token = grant.token  # If the refresh fails, this token is used until it expires.
            if not grant.refresh_token:
                raise TokenDeniedError(f"the login has expired, and has no refresh token. Run `{self._login_command}`.")
            try:
                form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token}
                grant = await grant.request_token(form, self._client)
            except TokenDeniedError as error:
                raise TokenDeniedError(f"the login has ended: {error} Run `{self._login_command}`.") from None
            self.file.write(grant)
            return grant.token
