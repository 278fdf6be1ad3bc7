"""How toolvet proves itself to an HTTP server."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.section import Section


class OAuthClient(Section):
    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    """PEM text that signs a JWT, in place of a secret."""
    algorithm: str | None = None
    """Of that signature. It follows from the key unless given."""
    scopes: tuple[str, ...] = ()
    issuer: str | None = None
    """The only authorization server that may see these credentials."""

    def __post_init__(self) -> None:
        if self.client_secret and self.private_key:
            raise ValueError('give "client_secret" or "private_key", not both')
        if (self.client_secret or self.private_key) and not self.client_id:
            raise ValueError('"client_id" is missing')


class ClientCredentials(OAuthClient):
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
    command: tuple[str, ...] = ()
    """Prints a token."""
    client_credentials: ClientCredentials | None = None
    login: Login | None = None
    expired_token: str | None = None
    """`check --auth` expects the server to refuse this one, and the next."""
    other_audience_token: str | None = None

    def __post_init__(self) -> None:
        ways = [key for key in ("bearer", "command", "client_credentials", "login") if getattr(self, key)]
        if len(ways) > 1:
            raise ValueError(f'"{ways[0]}" and "{ways[1]}" are two ways to get a token. Keep one')
