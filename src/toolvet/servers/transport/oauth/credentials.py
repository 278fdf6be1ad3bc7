"""The interface between the HTTP client and a source of bearer tokens."""

import re
from typing import NamedTuple, Protocol

from toolvet.core.errors import IncompleteError

_CHALLENGE_PARAMETER = re.compile(r'([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class CredentialsError(IncompleteError):
    """No token could be obtained. This says nothing about the server's health."""


class AuthRefusal(NamedTuple):
    """A 401 or 403 response, with the parameters of its Bearer challenge."""

    status: int
    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None

    @classmethod
    def parse(cls, status: int, www_authenticate: str) -> "AuthRefusal":
        scheme, found = "", {}
        for part in _CHALLENGE_PARAMETER.finditer(www_authenticate):
            name, quoted, bare = part.groups()
            if quoted is None and bare is None:
                scheme = name.lower()
            elif scheme == "bearer":
                found[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
        return cls(status, found.get("error"), tuple(found.get("scope", "").split()), found.get("resource_metadata"))

    @property
    def wants_scope(self) -> bool:
        return self.error == "insufficient_scope"


class Credentials(Protocol):
    """A source of bearer tokens. `token` and `refused` may raise `CredentialsError`."""

    async def token(self) -> str | None:
        """Return the token for the next request, or None to send the request without one."""

    async def handle_refusal(self, token: str | None, refusal: AuthRefusal) -> bool:
        """Handle the server's refusal of `token`. Return True if there is a new token to repeat the request with."""

    async def close(self) -> None: ...


class FixedToken:
    """Credentials with one configured token, or none, which are never renewed."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    async def token(self) -> str | None:
        return self._token and normalize_token(self._token, '"auth.bearer"')

    async def handle_refusal(self, token: str | None, refusal: AuthRefusal) -> bool:
        return False

    async def close(self) -> None:
        pass


def normalize_token(token: str, source: str) -> str:
    """Strip whitespace and a "Bearer" prefix from a token. Raise if the rest cannot be sent in a header."""
    if found := re.fullmatch(r"\s*(?:bearer +)?([!-~]+)\s*", token, re.IGNORECASE | re.ASCII):
        return found[1]
    raise CredentialsError(f"{source} gave no token. A token is one word of printable ASCII.")
