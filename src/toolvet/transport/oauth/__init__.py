"""Get bearer tokens for HTTP servers, and keep them fresh with nobody watching."""

from toolvet.config import Target
from toolvet.transport.oauth.credentials import Credentials, CredentialsError, FixedToken

__all__ = ["Credentials", "CredentialsError", "credentials_for"]


def credentials_for(target: Target) -> Credentials | None:
    """None where the configured headers are all that is sent."""
    if target.auth and target.auth.bearer:
        return FixedToken(target.auth.bearer)
    return None
