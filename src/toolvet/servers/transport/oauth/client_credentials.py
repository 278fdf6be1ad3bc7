"""The client credentials flow, in which a client gets tokens on its own behalf and no user logs in."""

import asyncio
import time
from contextlib import suppress

import aiohttp
import msgspec
from msgspec import structs
from yarl import URL

from toolvet.config import Target
from toolvet.config.auth import ClientCredentials
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.discovery import Authority, DiscoveryResult, canonical_resource, discover
from toolvet.servers.transport.oauth.fetch import check_auth_url, start_request
from toolvet.servers.transport.oauth.grant import ClientIdentity, OAuthGrant, merge_scopes
from toolvet.servers.transport.oauth.renewing import RenewingCredentials
from toolvet.servers.transport.oauth.store import GrantFile
from toolvet.servers.transport.oauth.tokens import AccessToken

_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


class ClientCredentialsFlow(RenewingCredentials):
    """Gets tokens with the configured client credentials, and shares them between processes through a file."""

    def __init__(self, target: Target, client: ClientCredentials) -> None:
        super().__init__(target)
        self._url = target.url or ""
        self._client = client
        # The secret is part of the key, so a wrong secret cannot use a token that the right one obtained.
        self._file = GrantFile("client_credentials", self._url, msgspec.json.encode(client).decode())

    async def _obtain_token(self, refusal: AuthRefusal | None) -> AccessToken | None:
        async with self._file.locked():
            stored = self._file.read_ignoring_damage()
            if (
                stored
                and stored.token
                and stored.token.value != self._token_value
                and not stored.token.needs_renewal(time.time())
            ):
                return stored.token
            if stored and refusal and refusal.wants_scope and not self._can_add_scopes(stored, refusal):
                return None
            grant = stored if stored and not refusal else await self._prepare_grant(refusal, stored)
            if grant is None:
                return None
            scope = {"scope": " ".join(grant.scopes)} if grant.scopes else {}
            grant = await grant.request_token({"grant_type": "client_credentials", **scope}, self._client)
            self._file.write(structs.replace(grant, refresh_token=None))
            return grant.token

    def _can_add_scopes(self, grant: OAuthGrant, refusal: AuthRefusal) -> bool:
        """Whether to ask for the further scopes that the server wants. Configured scopes are never exceeded."""
        return not self._client.scopes and not set(refusal.scopes) <= set(grant.scopes)

    async def _prepare_grant(self, refusal: AuthRefusal | None, stored: OAuthGrant | None) -> OAuthGrant | None:
        """Return the grant to request, which has no token yet, or None if no authorization server was found."""
        if (discovery := await self._discover(refusal)) is None:
            return None
        if stored:
            stored.require_same_issuer(discovery.authority, self._client)
        scopes = merge_scopes(self._client.scopes) or merge_scopes(stored.scopes if stored else (), discovery.scopes)
        client = ClientIdentity(self._client.client_id or "", auth_method=self._client.auth_method)
        return OAuthGrant(authority=discovery.authority, resource=discovery.resource, client=client, scopes=scopes)

    async def _discover(self, refusal: AuthRefusal | None) -> DiscoveryResult | None:
        if endpoint := self._client.token_url:
            check_auth_url(endpoint, URL(self._url), [endpoint])
            authority = Authority(self._client.issuer or endpoint, endpoint)
            return DiscoveryResult(authority, canonical_resource(self._url), refusal.scopes if refusal else ())
        if refusal is None:
            try:
                refusal = await self._fetch_challenge()
            except (aiohttp.ClientError, OSError, ValueError):
                return None  # The server is down. The real request will report that.
        if refusal is None:
            with suppress(CredentialsError):
                return await discover(self._url, None, self._client.issuer)
            return None
        return await discover(self._url, refusal, self._client.issuer)

    async def _fetch_challenge(self) -> AuthRefusal | None:
        """Get the server's Bearer challenge by sending a ping without a token.

        This is a separate request, because a server that also serves anonymous clients would never refuse the first
        real one.
        """
        headers = {name.lower(): value for name, value in self._target.headers.items()}
        headers["accept"] = "application/json, text/event-stream"
        async with (
            asyncio.timeout(self.token_timeout_s / 2),
            start_request("POST", URL(self._url), headers, json=_PING) as response,
        ):
            challenge = ", ".join(response.headers.getall("www-authenticate", ()))
            return AuthRefusal.parse(401, challenge) if response.status == 401 else None
