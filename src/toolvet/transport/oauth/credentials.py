"""What an HTTP client asks of whatever supplies its tokens."""

import re
from typing import NamedTuple, Protocol

from toolvet.errors import IncompleteError

_PART = re.compile(r'([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class CredentialsError(IncompleteError):
    """No token could be had. That says nothing about the server's health."""


class Refusal(NamedTuple):
    """A 401 or a 403, with the parameters of its Bearer challenge."""

    status: int
    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None

    @classmethod
    def parse(cls, status: int, www_authenticate: str) -> "Refusal":
        scheme, found = "", {}
        for part in _PART.finditer(www_authenticate):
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
    """`token` and `refused` may raise `CredentialsError`."""

    async def token(self) -> str | None:
        """Asked before each request, which is sent with no token if there is none."""

    async def refused(self, token: str | None, refusal: Refusal) -> bool:
        """True: there is a new token, so send once more."""

    async def close(self) -> None: ...


class FixedToken:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def token(self) -> str | None:
        return self._token and usable(self._token, '"auth.bearer"')

    async def refused(self, token: str | None, refusal: Refusal) -> bool:
        return False

    async def close(self) -> None:
        pass


def usable(token: str, source: str) -> str:
    """The token alone, if it can stand in a header. People often include the scheme."""
    if found := re.fullmatch(r"\s*(?:bearer +)?([!-~]+)\s*", token, re.IGNORECASE | re.ASCII):
        return found[1]
    raise CredentialsError(f"{source} gave no token. A token is one word of printable ASCII.")
