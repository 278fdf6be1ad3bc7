"""An issuer's public keys, from a file or from a URL. Either kind can be rotated while a proxy runs."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.files import read_text

MIN_FETCH_INTERVAL_S = 1.0
"""Anyone can send a token with an unknown key, so such tokens wait for their turn instead of each causing a fetch."""
MAX_OUTAGE_S = 86_400
"""For how long the last keys stay in use while the issuer cannot be reached."""

_RETRY_S = 10
_KEY_ERRORS = (ValueError, TypeError, KeyError, AttributeError)


class KeysUnavailableError(ToolvetError):
    """The keys could not be fetched, so it is not known whether a token is valid."""


class KeyFile:
    """A JWK set or a key in PEM, which is read again when the file changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path)
        self._keys = _read_keys(self._text, path)

    async def current(self) -> list[Any]:
        try:
            if (text := read_text(self._path)) != self._text:
                self._keys, self._text = _read_keys(text, self._path), text
        except UsageError:
            return []
        return self._keys

    async def newest(self) -> list[Any]:
        return await self.current()


class RemoteKeySet:
    """A JWK set at a URL. It is fetched again every `refresh_s`, and whenever no known key fits a token."""

    def __init__(
        self, url: str, refresh_s: float, warn: Callable[[str], None], clock: Callable[[], float] = monotonic
    ) -> None:
        self.source = url, refresh_s
        self._warn = warn
        self._clock = clock
        self._keys: list[Any] = []
        self._fetched_at = self._began_at = -float("inf")
        self._fetch_count = 0
        self._failure: str | None = None
        self._fetching: asyncio.Task[None] | None = None

    async def current(self) -> list[Any]:
        """Return the known keys. A refresh holds up no call, unless nothing has asked for keys for a long time."""
        now, refresh_s = self._clock(), self.source[1]
        if now - self._fetched_at >= refresh_s and (self._failure is None or now - self._began_at >= _RETRY_S):
            fetching = self._start_fetch()
            if now - self._fetched_at >= 2 * refresh_s and self._failure is None:
                await asyncio.shield(fetching)
        return self._keys if self._clock() - self._fetched_at < refresh_s + MAX_OUTAGE_S else []

    async def newest(self) -> list[Any]:
        """Return the keys from a fetch that began after this call did. An earlier one may lack a brand-new key."""
        begun = self._fetch_count
        while self._fetch_count == begun or self._fetching:
            is_fresh = self._fetching is None or self._fetch_count != begun
            await asyncio.shield(self._start_fetch())
            if is_fresh:
                break
        if self._failure:
            raise KeysUnavailableError(self._failure)
        return self._keys

    def _start_fetch(self) -> "asyncio.Task[None]":
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            await asyncio.sleep(max(self._began_at + MIN_FETCH_INTERVAL_S - self._clock(), 0))
            self._began_at, self._fetch_count = self._clock(), self._fetch_count + 1
            self._keys = await _download_keys(self.source[0])
            self._fetched_at, self._failure = self._began_at, None
        except ToolvetError as error:
            if self._failure is None:
                meanwhile = ", so the last ones stay in use" if self._keys else ""
                self._warn(f"the issuer's keys could not be fetched{meanwhile}: {error}")
            self._failure = str(error)
        finally:
            self._fetching = None


async def _download_keys(address: str) -> list[Any]:
    from yarl import URL

    from toolvet.servers.transport.oauth.fetch import fetch_json, redact_url

    response = await fetch_json("GET", url := URL(address))
    if response.status != 200:
        advice = " A redirect is not followed, so give the final address." * bool(response.location)
        raise ToolvetError(f"{redact_url(url)} answered HTTP {response.status}.{advice}")
    with suppress(*_KEY_ERRORS):
        if isinstance(members := response.document["keys"], list):
            return _import_usable_keys(members)
    raise ToolvetError(f"{redact_url(url)} is not a JWK set with a usable key. Give the issuer's `jwks_uri`.")


def _import_usable_keys(members: list[Any]) -> list[Any]:
    """Import a set's keys, and skip those that are not understood (RFC 7517, section 5) unless no other is left."""
    from joserfc import jwk
    from joserfc.errors import JoseError

    keys = []
    for member in members:
        with suppress(JoseError, *_KEY_ERRORS):
            keys.append(jwk.import_key(member))
    if members and not keys:
        raise ValueError("no key is usable")
    return keys


def _read_keys(text: str, path: Path) -> list[Any]:
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_public_key
    from joserfc import jwk
    from joserfc.errors import JoseError

    try:
        if not text.lstrip().startswith("-----"):
            document = json.loads(text)
            return _import_usable_keys(document.get("keys", [document]))
        public = load_pem_public_key(text.encode())
        if isinstance(public, rsa.RSAPublicKey):
            return [jwk.RSAKey.import_key(text)]
        return [(jwk.ECKey if isinstance(public, ec.EllipticCurvePublicKey) else jwk.OKPKey).import_key(text)]
    except (JoseError, *_KEY_ERRORS):
        raise UsageError(f"{path} holds neither a JWK set nor a public key in PEM. Check `policy.jwt.keys`.") from None
