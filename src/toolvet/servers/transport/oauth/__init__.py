"""Get bearer tokens for HTTP servers, and renew them without user interaction."""

from toolvet.config import Target
from toolvet.config.auth import Auth
from toolvet.servers.transport.oauth.credentials import Credentials, CredentialsError, FixedToken

__all__ = ["Credentials", "CredentialsError", "credentials_for"]


def credentials_for(target: Target) -> Credentials:
    """Choose the source of tokens that the target's configuration asks for. The default is a stored login."""
    auth = target.auth or Auth()
    if auth.command:
        from toolvet.servers.transport.oauth.token_command import TokenCommand

        return TokenCommand(target, auth.argv)
    if auth.client_credentials:
        from toolvet.servers.transport.oauth.client_credentials import ClientCredentialsFlow

        return ClientCredentialsFlow(target, auth.client_credentials)
    if auth.bearer or (target.has_authorization_header and not auth.login):
        return FixedToken(auth.bearer)
    from toolvet.servers.transport.oauth.stored_login import StoredLogin

    return StoredLogin(target)
