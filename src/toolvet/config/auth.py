"""The `auth` section of a server, which says how toolvet gets a token for an HTTP server."""

import shlex
from typing import Annotated, Literal

from msgspec import Meta

from toolvet.config.section import Section

_AUTH_METHODS = ("bearer", "command", "client_credentials", "login")


class OAuthClient(Section):
    """The OAuth client settings that `client_credentials` and `login` share."""

    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    """A private key in PEM that signs a JWT, which is sent in place of a client secret."""
    algorithm: str | None = None
    """The algorithm that signs the JWT. By default it is derived from the private key."""
    key_id: str | None = None
    """The `kid` header of the signed JWT."""
    assertion_audience: str | None = None
    """The `aud` claim of the signed JWT. By default it is the issuer."""
    auth_method: Literal["client_secret_basic", "client_secret_post"] | None = None
    """How the client secret is sent. By default the authorization server's metadata decides."""
    scopes: tuple[str, ...] = ()
    issuer: str | None = None
    """The only authorization server to which these credentials may be sent."""

    def __post_init__(self) -> None:
        if self.client_secret and self.private_key:
            raise ValueError('give "client_secret" or "private_key", not both')
        if (self.client_secret or self.private_key) and not self.client_id:
            raise ValueError('"client_id" is missing')


class ClientCredentials(OAuthClient):
    """Settings for the OAuth client credentials grant, which needs no person."""

    token_url: str | None = None
    """The token endpoint, for an authorization server that cannot be discovered."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.client_secret or self.private_key):
            raise ValueError('give "client_id", and "client_secret" or "private_key"')


class LoginSettings(OAuthClient):
    """Settings for the OAuth login through the browser that `toolvet login` performs."""

    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """The port of the redirect URI, for a client that was registered with a fixed port."""
    redirect_uri: str | None = None
    """The exact redirect URI that the client was registered with, such as `http://localhost:8080/callback`."""
    client_metadata_url: str | None = None
    """The URL of a client metadata document. It is the client id if the authorization server supports that."""


class Auth(Section):
    """At most one method of getting a token, and the invalid tokens that `check --auth` tries."""

    bearer: str | None = None
    command: str | tuple[str, ...] = ()
    """A command that prints a token."""
    client_credentials: ClientCredentials | None = None
    login: LoginSettings | None = None
    expired_token: str | None = None
    """An expired token, which `check --auth` expects the server to refuse."""
    other_audience_token: str | None = None
    """A token issued for another audience, which `check --auth` expects the server to refuse."""

    def __post_init__(self) -> None:
        methods = [key for key in _AUTH_METHODS if getattr(self, key)]
        if self.command and not any(self.argv):
            raise ValueError('"command" names no program')
        if len(methods) > 1:
            raise ValueError(f'"{methods[0]}" and "{methods[1]}" are two ways to get a token. Keep one')

    @property
    def method(self) -> str | None:
        """The key of the configured method of getting a token, such as "bearer", or None."""
        return next((key for key in _AUTH_METHODS if getattr(self, key)), None)

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.command)) if isinstance(self.command, str) else self.command
