"""What an HTTP endpoint asks of whatever gets its tokens."""

from typing import TYPE_CHECKING, Protocol

from toolvet.errors import IncompleteError

if TYPE_CHECKING:
    from aiohttp import ClientSession


class CredentialsError(IncompleteError):
    """No token could be had. That says nothing about the server's health."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


class Credentials(Protocol):
    """Both methods may raise `CredentialsError`. `http` must carry none of the server's own headers."""

    async def token(self, http: "ClientSession") -> str | None:
        """Asked before each request, which is sent with no token if there is none yet."""

    async def refused(self, http: "ClientSession", token: str | None, status: int, challenge: str | None) -> bool:
        """Told of a 401 or 403 and its `WWW-Authenticate`. True: there is a new token, so send once more."""


class FixedToken:
    def __init__(self, token: str) -> None:
        self._token = usable(token, '"auth.bearer"')

    async def token(self, http: "ClientSession") -> str:
        return self._token

    async def refused(self, http: "ClientSession", token: str | None, status: int, challenge: str | None) -> bool:
        return False


def usable(token: str, source: str) -> str:
    """The token alone, if it can stand in a header. People often include the scheme."""
    *scheme, bare = token.split() or [""]
    if [word.lower() for word in scheme] not in ([], ["bearer"]) or not (
        bare and bare.isascii() and bare.isprintable()
    ):
        raise CredentialsError(f"{source} gave no token. A token is one word of printable ASCII.")
    return bare
