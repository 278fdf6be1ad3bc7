"""How toolvet proves itself to an HTTP server."""

import shlex
from typing import Annotated, Literal

from msgspec import Meta

from toolvet.config.section import Section

_WAYS = ("bearer", "command", "client_credentials", "login")


class OAuthClient(Section):
    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    """PEM text that signs a JWT, in place of a secret."""
    algorithm: str | None = None
    """Of that signature. It follows from the key unless given."""
    key_id: str | None = None
    """Sent as that JWT's `kid`."""
    auth_method: Literal["client_secret_basic", "client_secret_post"] | None = None
    """How the secret is sent. It follows from the authorization server's metadata unless given."""
    scopes: tuple[str, ...] = ()
    issuer: str | None = None
    """The only authorization server that may see these credentials."""

    def __post_init__(self) -> None:
        if self.client_secret and self.private_key:
            raise ValueError('give "client_secret" or "private_key", not both')
        if (self.client_secret or self.private_key) and not self.client_id:
            raise ValueError('"client_id" is missing')


class ClientCredentials(OAuthClient):
    token_url: str | None = None
    """Of an authorization server that cannot be discovered."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.client_secret or self.private_key):
            raise ValueError('give "client_id", and "client_secret" or "private_key"')


class Login(OAuthClient):
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """Of the redirect, for a client that was registered with a fixed one."""
    client_metadata_url: str | None = None
    """Serves as the client id where the authorization server reads such documents."""


class Auth(Section):
    bearer: str | None = None
    command: str | tuple[str, ...] = ()
    """Prints a token."""
    client_credentials: ClientCredentials | None = None
    login: Login | None = None
    expired_token: str | None = None
    """`check --auth` expects the server to refuse this one, and the next."""
    other_audience_token: str | None = None

    def __post_init__(self) -> None:
        ways = [key for key in _WAYS if getattr(self, key)]
        if self.command and not any(self.argv):
            raise ValueError('"command" names no program')
        if len(ways) > 1:
            raise ValueError(f'"{ways[0]}" and "{ways[1]}" are two ways to get a token. Keep one')

    @property
    def way(self) -> str | None:
        return next((key for key in _WAYS if getattr(self, key)), None)

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.command)) if isinstance(self.command, str) else self.command
