"""Check a JWT: its signature by one of the issuer's public keys, its issuer, its audience and its expiry."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolvet.config import expand
from toolvet.config.policy import JwtSettings
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text

LEEWAY_S = 5
_MAX_PART_BYTES = 32 * 1024
"""The limit for a token's header, which may hold a chain of certificates, and for its signature."""
# No HMAC: whoever knows a public key could sign with it.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]


class JwtChecker:
    """Verifies JWTs. It rereads the key file when that changes, so keys can be rotated while a proxy runs."""

    def __init__(self, settings: JwtSettings, folder: Path, variables: dict[str, str]) -> None:
        self._issuer, self._audience, path = (
            expand(text, variables, may_be_empty=False) for text in (settings.issuer, settings.audience, settings.keys)
        )
        self._identity_claim = settings.identity_claim
        self._path = folder / path
        self._text = read_text(self._path)
        self._keys = _read_keys(self._text, self._path)

    def identify(self, token: str) -> str | None:
        """Return the identity that a token names, or None if the token is not valid."""
        from joserfc import jws, jwt
        from joserfc.errors import JoseError

        required_claims = jwt.JWTClaimsRegistry(
            leeway=LEEWAY_S,
            iss={"essential": True, "value": self._issuer},
            aud={"essential": True, "value": self._audience},
            exp={"essential": True},
        )
        # RFC 7515, section 4: a header member that is not understood is ignored, unless `crit` names it.
        registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        registry.max_header_length = registry.max_signature_length = _MAX_PART_BYTES
        for key in self._current_keys():
            try:
                claims = jwt.decode(token, key, registry=registry).claims
                required_claims.validate(claims)
            except (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
                continue
            name = claims.get(self._identity_claim)
            return name if isinstance(name, str) and name and claims["iss"] == self._issuer else None
        return None

    def _current_keys(self) -> list[Any]:
        try:
            if (text := read_text(self._path)) != self._text:
                self._keys, self._text = _read_keys(text, self._path), text
        except UsageError:
            return []
        return self._keys


def _import_usable_keys(members: list[Any]) -> list[Any]:
    """Import a set's keys, and skip those that are not understood (RFC 7517, section 5) unless no other is left."""
    from joserfc import jwk
    from joserfc.errors import JoseError

    keys = []
    for member in members:
        with suppress(JoseError, ValueError, TypeError, KeyError):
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
    except (JoseError, ValueError, TypeError, KeyError, AttributeError):
        raise UsageError(f"{path} holds neither a JWK set nor a public key in PEM. Check `policy.jwt.keys`.") from None
