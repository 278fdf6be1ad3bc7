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
from toolvet.config.secrets import hidden
from toolvet.text import one_line
from toolvet.transport.oauth.credentials import CredentialsError, usable
from toolvet.transport.oauth.discovery import Authority, same_issuer
from toolvet.transport.oauth.tokens import Token
from toolvet.transport.oauth.web import Answer, NoAnswerError, ask, shown

_PAUSES_S = (0.5, 2.0)
_PASSING_TROUBLE = (429, 500, 502, 503, 504)
_ASSERTION_LIFE_S = 300
_ALGORITHM_OF_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "Ed25519"}


class DeniedError(CredentialsError):
    """A token request failed in a way that repeating it will not change."""


class Client(Struct, frozen=True, omit_defaults=True):
    """The identity under which toolvet is known to an authorization server."""

    id: str
    secret: str | None = None
    """The secret from dynamic registration. A configured secret is never stored."""
    auth_method: str | None = None


class Grant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an authorization server has granted a client for one resource. It is stored in the state folder."""

    authority: Authority
    resource: str
    client: Client
    scopes: tuple[str, ...] = ()
    token: Token | None = None
    refresh_token: str | None = None

    async def redeem(self, form: dict[str, str], configured: OAuthClient) -> "Grant":
        """Send a token request with `form`, and return a copy of this grant that holds the new token."""
        asked_at, where = time.time(), shown(URL(self.authority.token_endpoint))
        answer = await self._ask_patiently(form, configured)
        document = answer.document
        if answer.status != 200 or not isinstance(document.get("access_token"), str):
            # Some servers quote the refused secret in their error, so it is masked.
            spent = filter(None, [form.get("code"), self.refresh_token, self.client.secret, configured.client_secret])
            kind = CredentialsError if answer.status in _PASSING_TROUBLE else DeniedError
            raise kind(f"{where} gave no token: {one_line(hidden(answer.complaint(), spent)).rstrip('.')}.")
        if str(document.get("token_type", "bearer")).lower() != "bearer":
            raise DeniedError(f"{where} gave a {one_line(str(document['token_type']))} token, not a bearer token.")
        return structs.replace(
            self,
            token=Token.issued(usable(document["access_token"], where), document.get("expires_in"), asked_at),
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

    async def _ask_patiently(self, form: dict[str, str], configured: OAuthClient) -> Answer:
        for pause_s in _PAUSES_S:
            with suppress(NoAnswerError):
                if (answer := await self._ask(form, configured)).status not in _PASSING_TROUBLE:
                    return answer
            await asyncio.sleep(pause_s)
        return await self._ask(form, configured)

    async def _ask(self, form: dict[str, str], configured: OAuthClient) -> Answer:
        headers, fields = {}, {"client_id": self.client.id}
        secret = self.client.secret or configured.client_secret
        method = self.client.auth_method or auth_method_among(self.authority, "client_secret_basic")
        if configured.private_key:
            fields["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            fields["client_assertion"] = _assertion(self.client.id, self.authority.issuer, configured)
        elif secret and method == "client_secret_basic":
            pair = f"{quote(self.client.id, safe='')}:{quote(secret, safe='')}"
            headers, fields = {"authorization": f"Basic {b64encode(pair.encode()).decode()}"}, {}
        elif secret and method != "none":
            fields["client_secret"] = secret
        data = form | fields | {"resource": self.resource}
        return await ask("POST", URL(self.authority.token_endpoint), headers, data=data)


def auth_method_among(authority: Authority, preferred: str) -> str:
    """Choose how to authenticate at the token endpoint: `preferred`, unless only another known method is offered."""
    offered = authority.token_endpoint_auth_methods_supported
    return next(
        (each for each in (preferred, "client_secret_basic", "client_secret_post") if each in offered), preferred
    )


def joined(*groups: tuple[str, ...]) -> tuple[str, ...]:
    """Merge groups of scopes in order, without duplicates. An item may hold several scopes separated by spaces."""
    return tuple(dict.fromkeys(scope for group in groups for item in group for scope in item.split()))


def _assertion(client_id: str, issuer: str, configured: OAuthClient) -> str:
    """Return a signed JWT that authenticates the client (RFC 7523)."""
    from joserfc import jwk, jwt
    from joserfc.errors import JoseError

    now = int(time.time())
    claims = {"iss": client_id, "sub": client_id, "aud": issuer, "jti": os.urandom(16).hex()}
    pem = (configured.private_key or "").replace("\\n", "\n")  # CI systems often keep a key on one line.
    for kind in (jwk.RSAKey, jwk.ECKey, jwk.OKPKey):
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = kind.import_key(pem)
            algorithm = configured.algorithm or _ALGORITHM_OF_CURVE.get(str(key.get("crv")), "RS256")
            header = {"alg": algorithm} | ({"kid": configured.key_id} if configured.key_id else {})
            return jwt.encode(header, claims | {"iat": now, "exp": now + _ASSERTION_LIFE_S}, key, [algorithm])
    fitting = f" for {one_line(configured.algorithm)}" if configured.algorithm else ""
    raise DeniedError(f'"private_key" is not an unencrypted PEM private key{fitting}.')
