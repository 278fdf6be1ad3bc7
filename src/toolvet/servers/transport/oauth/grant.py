"""An OAuth grant, and the token request that obtains or refreshes its access token."""

import asyncio
import os
import time
from base64 import b64encode
from contextlib import suppress
from urllib.parse import quote

from msgspec import Struct, structs
from yarl import URL

from toolvet.config.auth import OAuthClient
from toolvet.config.secrets import mask
from toolvet.core.text import one_line
from toolvet.servers.transport.oauth.credentials import CredentialsError, normalize_token
from toolvet.servers.transport.oauth.discovery import Authority, same_issuer
from toolvet.servers.transport.oauth.fetch import JsonResponse, NoResponseError, fetch_json, redact_url
from toolvet.servers.transport.oauth.tokens import AccessToken

_RETRY_DELAYS_S = (0.5, 2.0)
_RETRYABLE_STATUSES = (429, 500, 502, 503, 504)
_ASSERTION_LIFETIME_S = 300
_ALGORITHM_OF_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "Ed25519"}


class TokenDeniedError(CredentialsError):
    """A token request failed in a way that repeating it will not change."""


class ClientIdentity(Struct, frozen=True, omit_defaults=True):
    """The identity under which toolvet is known to an authorization server."""

    id: str
    secret: str | None = None
    """The secret from dynamic registration. A configured secret is never stored."""
    auth_method: str | None = None


class OAuthGrant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an authorization server has granted a client for one resource. It is stored in the state folder."""

    authority: Authority
    resource: str
    client: ClientIdentity
    scopes: tuple[str, ...] = ()
    token: AccessToken | None = None
    refresh_token: str | None = None

    async def request_token(self, form: dict[str, str], configured: OAuthClient) -> "OAuthGrant":
        """Send a token request with `form`, and return a copy of this grant that holds the new token."""
        requested_at, endpoint = time.time(), redact_url(URL(self.authority.token_endpoint))
        response = await self._post_with_retries(form, configured)
        if response.document.get("error") == "invalid_client" and self._may_address_token_endpoint(configured):
            for_endpoint = structs.replace(configured, assertion_audience=self.authority.token_endpoint)
            response = await self._post_with_retries(form, for_endpoint)
        document = response.document
        if response.status != 200 or not isinstance(document.get("access_token"), str):
            # Some servers quote the refused secret in their error, so it is masked.
            secrets = filter(None, [form.get("code"), self.refresh_token, self.client.secret, configured.client_secret])
            kind = CredentialsError if response.status in _RETRYABLE_STATUSES else TokenDeniedError
            raise kind(f"{endpoint} gave no token: {one_line(mask(response.describe_error(), secrets)).rstrip('.')}.")
        if str(document.get("token_type", "bearer")).lower() != "bearer":
            raise TokenDeniedError(
                f"{endpoint} gave a {one_line(str(document['token_type']))} token, not a bearer token."
            )
        return structs.replace(
            self,
            token=AccessToken.from_response(
                normalize_token(document["access_token"], endpoint), document.get("expires_in"), requested_at
            ),
            refresh_token=str(document.get("refresh_token") or "") or self.refresh_token,
        )

    def require_same_issuer(self, authority: Authority, configured: OAuthClient) -> None:
        """Raise if the issuer has changed, because a configured client's secret must not reach another issuer."""
        if configured.client_id and not configured.issuer and not same_issuer(self.authority.issuer, authority.issuer):
            raise CredentialsError(
                f"the server moved from the authorization server {one_line(self.authority.issuer)} to "
                f'{one_line(authority.issuer)}. If your client is registered there, name it as "issuer".'
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.authority.issuer!r}, {self.resource!r})"

    def _may_address_token_endpoint(self, configured: OAuthClient) -> bool:
        """Return whether a refused assertion may be sent again with the token endpoint as its audience, as Okta wants.

        The endpoint must lie below the issuer. Otherwise an issuer could obtain an assertion for another's endpoint.
        """
        is_below_issuer = self.authority.token_endpoint.startswith(f"{self.authority.issuer.rstrip('/')}/")
        return bool(configured.private_key) and not configured.assertion_audience and is_below_issuer

    async def _post_with_retries(self, form: dict[str, str], configured: OAuthClient) -> JsonResponse:
        for delay_s in _RETRY_DELAYS_S:
            with suppress(NoResponseError):
                if (response := await self._post_form(form, configured)).status not in _RETRYABLE_STATUSES:
                    return response
            await asyncio.sleep(delay_s)
        return await self._post_form(form, configured)

    async def _post_form(self, form: dict[str, str], configured: OAuthClient) -> JsonResponse:
        headers, fields = {}, {"client_id": self.client.id}
        secret = self.client.secret or configured.client_secret
        method = self.client.auth_method or choose_auth_method(self.authority, "client_secret_basic")
        if configured.private_key:
            fields["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            fields["client_assertion"] = _sign_client_assertion(self.client.id, self.authority.issuer, configured)
        elif secret and method == "client_secret_basic":
            pair = f"{quote(self.client.id, safe='')}:{quote(secret, safe='')}"
            headers, fields = {"authorization": f"Basic {b64encode(pair.encode()).decode()}"}, {}
        elif secret and method != "none":
            fields["client_secret"] = secret
        data = form | fields | {"resource": self.resource}
        return await fetch_json("POST", URL(self.authority.token_endpoint), headers, data=data)


def choose_auth_method(authority: Authority, preferred: str) -> str:
    """Choose how to authenticate at the token endpoint: `preferred`, unless only another known method is offered."""
    offered = authority.token_endpoint_auth_methods_supported
    return next(
        (each for each in (preferred, "client_secret_basic", "client_secret_post") if each in offered), preferred
    )


def merge_scopes(*groups: tuple[str, ...]) -> tuple[str, ...]:
    """Merge groups of scopes in order, without duplicates. An item may hold several scopes separated by spaces."""
    return tuple(dict.fromkeys(scope for group in groups for item in group for scope in item.split()))


def _sign_client_assertion(client_id: str, issuer: str, configured: OAuthClient) -> str:
    """Return a signed JWT that authenticates the client (RFC 7523)."""
    from joserfc import jwk, jwt
    from joserfc.errors import JoseError

    now = int(time.time())
    audience = configured.assertion_audience or issuer
    claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": os.urandom(16).hex()}
    pem = (configured.private_key or "").replace("\\n", "\n")  # CI systems often keep a key on one line.
    for kind in (jwk.RSAKey, jwk.ECKey, jwk.OKPKey):
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = kind.import_key(pem)
            algorithm = configured.algorithm or _ALGORITHM_OF_CURVE.get(str(key.get("crv")), "RS256")
            header = {"alg": algorithm} | ({"kid": configured.key_id} if configured.key_id else {})
            return jwt.encode(header, claims | {"iat": now, "exp": now + _ASSERTION_LIFETIME_S}, key, [algorithm])
    for_algorithm = f" for {one_line(configured.algorithm)}" if configured.algorithm else ""
    raise TokenDeniedError(f'"private_key" is not an unencrypted PEM private key{for_algorithm}.')
