"""Check a JWT: its signature by one of the issuer's public keys, its issuer, its audience and its expiry."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config import expand
from toolvet.config.policy import JwtSettings
from toolvet.core.errors import UsageError
from toolvet.core.wire import Json
from toolvet.proxy.policy.key_sets import KeyFile, RemoteKeySet

LEEWAY_S = 5
_MAX_PART_BYTES = 32 * 1024
"""The limit for a token's header, which may hold a chain of certificates, and for its signature."""
# No HMAC: whoever knows a public key could sign with it.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class InvalidTokenError(Exception):
    """Says why a token is refused. The words come from the configuration, and never from the token."""


class ExpiredTokenError(InvalidTokenError):
    """The one refusal that is routine, and no sign of a wrong configuration."""


class VerifiedToken(NamedTuple):
    identity: str
    claims: Json

    @property
    def scopes(self) -> list[Any]:
        """The scopes, from `scope` as RFC 9068 has it, or from `scp` as some issuers do."""
        scopes = self.claims.get("scope", self.claims.get("scp"))
        return scopes.split() if isinstance(scopes, str) else scopes if isinstance(scopes, list) else []


class JwtChecker:
    """Verifies JWTs. The keys that an `earlier` checker has fetched are kept, if they come from the same URL."""

    def __init__(
        self,
        settings: JwtSettings,
        folder: Path,
        variables: dict[str, str],
        warn: Callable[[str], None] = lambda _: None,
        earlier: "JwtChecker | None" = None,
    ) -> None:
        self.issuer, self._audience, source = (
            expand(text, variables, may_be_empty=False) for text in (settings.issuer, settings.audience, settings.keys)
        )
        self.scopes = settings.scopes
        self.public_url = settings.public_url and _require_secure(
            expand(settings.public_url, variables, may_be_empty=False).rstrip("/"), "public_url"
        )
        self._identity_claim = settings.identity_claim
        self._keys: KeyFile | RemoteKeySet
        if "://" not in source:
            self._keys = KeyFile(folder / source)
        elif earlier and getattr(earlier._keys, "source", None) == (source, settings.keys_refresh_s):
            self._keys = earlier._keys
        else:
            self._keys = RemoteKeySet(_require_secure(source, "keys"), settings.keys_refresh_s, warn)

    async def verify(self, token: str, path: str = "") -> VerifiedToken:
        """Return who a token names. Raises `InvalidTokenError` or `KeysUnavailableError`."""
        from joserfc import jws
        from joserfc.errors import JoseError

        # RFC 7515, section 4: a header member that is not understood is ignored, unless `crit` names it.
        registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        registry.max_header_length = registry.max_signature_length = _MAX_PART_BYTES
        try:
            parsed = jws.extract_compact(token.encode(), registry=registry)
            registry.get_alg(parsed.protected["alg"])
            verified = self._check_claims(parsed.payload, path)
        except (JoseError, *_MALFORMED):
            raise InvalidTokenError("it is not a well-formed JWT that is signed with a private key") from None

        def is_signed_by(keys: list[Any]) -> bool:
            for key in sorted(keys, key=lambda key: key.kid != parsed.protected.get("kid")):
                with suppress(JoseError, *_MALFORMED):
                    if jws.validate_compact(parsed, key, registry=registry):
                        return True
            return False

        # The claims were checked first, so that a token which is void anyway causes no fetch.
        if is_signed_by(await self._keys.current()) or is_signed_by(await self._keys.newest()):
            return verified
        raise InvalidTokenError("none of the issuer's current keys fits its signature")

    def _check_claims(self, payload: bytes, path: str) -> VerifiedToken:
        from joserfc import errors, jwt
        from msgspec import json

        # An issuer that obeys RFC 8707 puts the address that the host asked for into the audience.
        own_urls = [self.public_url, self.public_url + path] if self.public_url else []
        claims = json.decode(payload, type=dict[str, Any])
        if claims.get("iss") != self.issuer:
            raise InvalidTokenError(f'its `iss` is not exactly "{self.issuer}"')
        try:
            jwt.JWTClaimsRegistry(
                leeway=LEEWAY_S,
                aud={"essential": True, "values": [self._audience, *own_urls]},
                exp={"essential": True},
            ).validate(claims)
        except errors.ExpiredTokenError:
            raise ExpiredTokenError("it has expired") from None
        except errors.ClaimError as error:
            raise InvalidTokenError(self._explain_claim(error.claim, path)) from None
        if not (isinstance(name := claims.get(self._identity_claim), str) and name):
            raise InvalidTokenError(f"it has no text in `{self._identity_claim}`, which names the caller")
        return VerifiedToken(name, claims)

    def _explain_claim(self, claim: str, path: str) -> str:
        if claim in ("nbf", "iat"):
            return f"its `{claim}` is not a time in the past. Compare the clocks of the gateway and the issuer"
        if claim != "aud":
            return "a standard claim, such as `exp`, is missing or malformed"
        if not self.public_url:
            return f'its `aud` is not "{self._audience}". A URL that a host asks for needs `policy.jwt.public_url`'
        own_server = " or the URL of the server that is called" * bool(path)
        return f'its `aud` is not "{self._audience}" or "{self.public_url}"{own_server}'


def _require_secure(address: str, key: str) -> str:
    from toolvet.servers.urls import is_secure_url

    if not is_secure_url(address):
        raise UsageError(f"`policy.jwt.{key}` must be an https:// address, or an http:// address on this machine.")
    return address
