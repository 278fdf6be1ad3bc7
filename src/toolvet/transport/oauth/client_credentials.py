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
from toolvet.transport.oauth.credentials import CredentialsError, Refusal
from toolvet.transport.oauth.discovery import Authority, Discovery, canonical, discover
from toolvet.transport.oauth.grant import Client, Grant, joined
from toolvet.transport.oauth.renewing import Renewing
from toolvet.transport.oauth.store import GrantFile
from toolvet.transport.oauth.tokens import Token
from toolvet.transport.oauth.web import permitted, send

_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


class MachineClient(Renewing):
    """Gets tokens with the configured client credentials, and shares them between processes through a file."""

    def __init__(self, target: Target, client: ClientCredentials) -> None:
        super().__init__(target)
        self._url = target.url or ""
        self._client = client
        # The secret is part of the key, so a wrong secret cannot use a token that the right one obtained.
        self._file = GrantFile("client_credentials", self._url, msgspec.json.encode(client).decode())

    async def _obtain(self, refusal: Refusal | None) -> Token | None:
        async with self._file.locked():
            stored = self._file.read_to_replace()
            if stored and stored.token and stored.token.value != self._value and not stored.token.is_due(time.time()):
                return stored.token
            if stored and refusal and refusal.wants_scope and not self._can_widen(stored, refusal):
                return None
            grant = stored if stored and not refusal else await self._plan(refusal, stored)
            if grant is None:
                return None
            scope = {"scope": " ".join(grant.scopes)} if grant.scopes else {}
            grant = await grant.redeem({"grant_type": "client_credentials", **scope}, self._client)
            self._file.write(structs.replace(grant, refresh_token=None))
            return grant.token

    def _can_widen(self, grant: Grant, refusal: Refusal) -> bool:
        """Whether to ask for the further scopes that the server wants. Configured scopes are never exceeded."""
        return not self._client.scopes and not set(refusal.scopes) <= set(grant.scopes)

    async def _plan(self, refusal: Refusal | None, stored: Grant | None) -> Grant | None:
        """Return the grant to request, which has no token yet, or None if no authorization server was found."""
        if (found := await self._discover(refusal)) is None:
            return None
        if stored:
            stored.require_same_issuer(found.authority, self._client)
        scopes = joined(self._client.scopes) or joined(stored.scopes if stored else (), found.scopes)
        client = Client(self._client.client_id or "", auth_method=self._client.auth_method)
        return Grant(authority=found.authority, resource=found.resource, client=client, scopes=scopes)

    async def _discover(self, refusal: Refusal | None) -> Discovery | None:
        if endpoint := self._client.token_url:
            permitted(endpoint, URL(self._url), [endpoint])
            authority = Authority(self._client.issuer or endpoint, endpoint)
            return Discovery(authority, canonical(self._url), refusal.scopes if refusal else ())
        if refusal is None:
            try:
                refusal = await self._challenge()
            except (aiohttp.ClientError, OSError, ValueError):
                return None  # The server is down. The real request will report that.
        if refusal is None:
            with suppress(CredentialsError):
                return await discover(self._url, None, self._client.issuer)
            return None
        return await discover(self._url, refusal, self._client.issuer)

    async def _challenge(self) -> Refusal | None:
        """Get the server's Bearer challenge by sending a ping without a token.

        This is a separate request, because a server that also serves anonymous clients would never refuse the first
        real one.
        """
        headers = {name.lower(): value for name, value in self._target.headers.items()}
        headers["accept"] = "application/json, text/event-stream"
        async with asyncio.timeout(self.patience_s / 2), send("POST", URL(self._url), headers, json=_PING) as response:
            challenge = ", ".join(response.headers.getall("www-authenticate", ()))
            return Refusal.parse(401, challenge) if response.status == 401 else None
