"""The authorization code flow with PKCE, in which the user logs in through a browser."""

from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable
from hashlib import sha256
from secrets import token_urlsafe

from yarl import URL

from toolvet import __version__
from toolvet.config import Target
from toolvet.core.text import one_line
from toolvet.core.timeouts import wait_for
from toolvet.servers.transport.oauth.callback import LoginCallback, serve_callback
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.discovery import Authority, discover
from toolvet.servers.transport.oauth.fetch import fetch_json
from toolvet.servers.transport.oauth.grant import ClientIdentity, OAuthGrant, choose_auth_method, merge_scopes
from toolvet.servers.transport.oauth.store import GrantFile
from toolvet.servers.transport.oauth.stored_login import StoredLogin
from toolvet.servers.transport.oauth.tokens import AccessToken

OpenBrowser = Callable[[str], Awaitable[None]]
"""A function that opens a URL for the user, or prints it."""


class BrowserLogin(StoredLogin):
    """Credentials that start with no token, and open a browser login when the server asks for a token or more scope."""

    close_timeout_s = 0

    def __init__(
        self, target: Target, browser: OpenBrowser, scopes: tuple[str, ...] = (), file: GrantFile | None = None
    ) -> None:
        super().__init__(target, file)
        self._browser = browser
        self._scopes = scopes
        self.grant: OAuthGrant | None = None

    async def _obtain_token(self, refusal: AuthRefusal | None) -> AccessToken | None:
        if refusal:
            return (await self._authorize(refusal)).token
        return await super()._obtain_token(None) if self.grant else None

    async def log_in_unprompted(self) -> OAuthGrant:
        """Log in although the server has not asked for a token. Some servers list their tools without one."""
        try:
            return await wait_for(self._authorize(None), self.token_timeout_s)
        except TimeoutError:
            raise CredentialsError(f"no token came within {self.token_timeout_s:g} s.") from None

    async def _authorize(self, refusal: AuthRefusal | None) -> OAuthGrant:
        discovery = await discover(self._target.url or "", refusal, self._client.issuer)
        authority = discovery.authority
        if stored := self.file.read_ignoring_damage():
            stored.require_same_issuer(authority, self._client)
        stored_scopes = stored.scopes if stored and stored.authority.issuer == authority.issuer else ()
        required_scopes = refusal.scopes if refusal and refusal.wants_scope else ()
        scopes = merge_scopes(stored_scopes, self._client.scopes or discovery.scopes, self._scopes, required_scopes)
        if scopes and "offline_access" in authority.scopes_supported:
            scopes = merge_scopes(scopes, ("offline_access",))
        if self.grant and (self.grant.authority.issuer, self.grant.scopes) == (authority.issuer, scopes):
            return self.grant  # The user has just granted these same scopes at this issuer.
        _require_code_flow(authority)
        async with serve_callback(self._client) as callback:
            client = await self._get_or_register_client(authority, callback.url, scopes)
            grant = OAuthGrant(authority=authority, resource=discovery.resource, client=client, scopes=scopes)
            grant = await self._run_code_flow(grant, callback)
        async with self.file.locked():
            self.file.write(grant)
        self.grant = grant
        return grant

    async def _get_or_register_client(
        self, authority: Authority, redirect: str, scopes: tuple[str, ...]
    ) -> ClientIdentity:
        """Return the OAuth client to log in as: the configured one, or else a newly registered one."""
        if self._client.client_id:
            return ClientIdentity(self._client.client_id, auth_method=self._client.auth_method)
        if self._client.client_metadata_url and authority.client_id_metadata_document_supported:
            return ClientIdentity(self._client.client_metadata_url)
        advice = 'Register a client there yourself, and give its "client_id" under auth.login.'
        if not authority.registration_endpoint:
            raise CredentialsError(f"{one_line(authority.issuer)} does not let clients register themselves. {advice}")
        metadata = _client_metadata(authority, redirect, scopes)
        response = await fetch_json("POST", URL(authority.registration_endpoint), json=metadata)
        client_id, secret, method = map(
            response.document.get, ("client_id", "client_secret", "token_endpoint_auth_method")
        )
        if response.status not in (200, 201) or not client_id:
            reason = one_line(response.describe_error())
            raise CredentialsError(f"{one_line(authority.issuer)} did not register toolvet: {reason}. {advice}")
        return ClientIdentity(str(client_id), str(secret) if secret else None, str(method) if method else None)

    async def _run_code_flow(self, grant: OAuthGrant, callback: LoginCallback) -> OAuthGrant:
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
        code = _extract_code(await callback.query, grant.authority)
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return await grant.request_token(form | {"redirect_uri": callback.url}, self._client)


def _require_code_flow(authority: Authority) -> None:
    if not authority.authorization_endpoint or "S256" not in authority.code_challenge_methods_supported:
        raise CredentialsError(
            f"{one_line(authority.issuer)} does not declare a login with PKCE (S256), which MCP requires. "
            'Use "client_credentials", "command" or "bearer" under auth instead.'
        )


def _client_metadata(authority: Authority, redirect: str, scopes: tuple[str, ...]) -> dict[str, object]:
    return {
        "client_name": "toolvet",
        "software_version": __version__,
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": choose_auth_method(authority, "none"),
    } | ({"scope": " ".join(scopes)} if scopes else {})


def _extract_code(response: dict[str, str], authority: Authority) -> str:
    """Return the authorization code in the callback's query.

    The issuer is checked first (RFC 9207), because not even an error from another issuer can be trusted.
    """
    default_issuer = None if authority.authorization_response_iss_parameter_supported else authority.issuer
    if response.get("iss", default_issuer) != authority.issuer:
        raise CredentialsError(f"the browser's answer does not name {one_line(authority.issuer)} as its issuer.")
    if "error" in response or not response.get("code"):
        reason = ": ".join(filter(None, map(response.get, ("error", "error_description")))) or "no code came back"
        raise CredentialsError(f"the login was not granted: {one_line(reason).rstrip('.')}.")
    return response["code"]
