"""The authorization code flow with PKCE, in which the user logs in through a browser."""

import asyncio
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable
from hashlib import sha256
from secrets import token_urlsafe

from yarl import URL

from toolvet import __version__
from toolvet.config import Target
from toolvet.text import one_line
from toolvet.transport.oauth.callback import Callback, listening
from toolvet.transport.oauth.credentials import CredentialsError, Refusal
from toolvet.transport.oauth.discovery import Authority, discover
from toolvet.transport.oauth.grant import Client, Grant, auth_method_among, joined
from toolvet.transport.oauth.stored_login import StoredLogin
from toolvet.transport.oauth.tokens import Token
from toolvet.transport.oauth.web import ask

Browser = Callable[[str], Awaitable[None]]
"""A function that opens a URL for the user, or prints it."""


class BrowserLogin(StoredLogin):
    """Credentials that start with no token, and open a browser login when the server asks for a token or more scope."""

    grace_s = 0

    def __init__(self, target: Target, browser: Browser, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(target)
        self._browser = browser
        self._scopes = scopes
        self.grant: Grant | None = None

    async def _obtain(self, refusal: Refusal | None) -> Token | None:
        if refusal:
            return (await self._authorize(refusal)).token
        return await super()._obtain(None) if self.grant else None

    async def volunteer(self) -> Grant:
        """Log in although the server has not asked for a token. Some servers list their tools without one."""
        try:
            return await asyncio.wait_for(self._authorize(None), self.patience_s)
        except TimeoutError:
            raise CredentialsError(f"no token came within {self.patience_s:g} s.") from None

    async def _authorize(self, refusal: Refusal | None) -> Grant:
        found = await discover(self._target.url or "", refusal, self._client.issuer)
        authority = found.authority
        if earlier := self.file.read_to_replace():
            earlier.require_same_issuer(authority, self._client)
        kept = earlier.scopes if earlier and earlier.authority.issuer == authority.issuer else ()
        demanded = refusal.scopes if refusal and refusal.wants_scope else ()
        scopes = joined(kept, self._client.scopes or found.scopes, self._scopes, demanded)
        if scopes and "offline_access" in authority.scopes_supported:
            scopes = joined(scopes, ("offline_access",))
        if self.grant and (self.grant.authority.issuer, self.grant.scopes) == (authority.issuer, scopes):
            return self.grant  # The user has just granted these same scopes at this issuer.
        _require_code_flow(authority)
        async with listening(self._client.port) as callback:
            client = await self._identify(authority, callback.url, scopes)
            grant = Grant(authority=authority, resource=found.resource, client=client, scopes=scopes)
            grant = await self._ask_user(grant, callback)
        async with self.file.locked():
            self.file.write(grant)
        self.grant = grant
        return grant

    async def _identify(self, authority: Authority, redirect: str, scopes: tuple[str, ...]) -> Client:
        """Return the OAuth client to log in as: the configured one, or else a newly registered one."""
        if self._client.client_id:
            return Client(self._client.client_id, auth_method=self._client.auth_method)
        if self._client.client_metadata_url and authority.client_id_metadata_document_supported:
            return Client(self._client.client_metadata_url)
        advice = 'Register a client there yourself, and give its "client_id" under auth.login.'
        if not authority.registration_endpoint:
            raise CredentialsError(f"{one_line(authority.issuer)} does not let clients register themselves. {advice}")
        description = _description(authority, redirect, scopes)
        answer = await ask("POST", URL(authority.registration_endpoint), json=description)
        client_id, secret, method = map(
            answer.document.get, ("client_id", "client_secret", "token_endpoint_auth_method")
        )
        if answer.status not in (200, 201) or not client_id:
            complaint = one_line(answer.complaint())
            raise CredentialsError(f"{one_line(authority.issuer)} did not register toolvet: {complaint}. {advice}")
        return Client(str(client_id), str(secret) if secret else None, str(method) if method else None)

    async def _ask_user(self, grant: Grant, callback: Callback) -> Grant:
        verifier = token_urlsafe(64)
        query = {
            "response_type": "code",
            "client_id": grant.client.id,
            "redirect_uri": callback.url,
            "state": callback.state,
            "code_challenge": urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=").decode(),
            "code_challenge_method": "S256",
            "resource": grant.resource,
        } | ({"scope": " ".join(grant.scopes)} if grant.scopes else {})
        await self._browser(str(URL(grant.authority.authorization_endpoint or "").update_query(query)))
        code = _code_from(await callback.answer, grant.authority)
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return await grant.redeem(form | {"redirect_uri": callback.url}, self._client)


def _require_code_flow(authority: Authority) -> None:
    if not authority.authorization_endpoint or "S256" not in authority.code_challenge_methods_supported:
        raise CredentialsError(
            f"{one_line(authority.issuer)} does not declare a login with PKCE (S256), which MCP requires. "
            'Use "client_credentials", "command" or "bearer" under auth instead.'
        )


def _description(authority: Authority, redirect: str, scopes: tuple[str, ...]) -> dict[str, object]:
    return {
        "client_name": "toolvet",
        "software_version": __version__,
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method_among(authority, "none"),
    } | ({"scope": " ".join(scopes)} if scopes else {})


def _code_from(answer: dict[str, str], authority: Authority) -> str:
    """Return the authorization code in the callback's query.

    The issuer is checked first (RFC 9207), because not even an error from another issuer can be trusted.
    """
    assumed = None if authority.authorization_response_iss_parameter_supported else authority.issuer
    if answer.get("iss", assumed) != authority.issuer:
        raise CredentialsError(f"the browser's answer does not name {one_line(authority.issuer)} as its issuer.")
    if "error" in answer or not answer.get("code"):
        said = ": ".join(filter(None, map(answer.get, ("error", "error_description")))) or "no code came back"
        raise CredentialsError(f"the login was not granted: {one_line(said).rstrip('.')}.")
    return answer["code"]
