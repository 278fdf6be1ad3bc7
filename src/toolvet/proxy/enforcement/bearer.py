"""Bearer authentication, as RFC 6750 words it."""

from toolvet.transport.serve import Refused


def bearer(authorization: str | None) -> str:
    """Empty where there is none."""
    scheme, _, secret = (authorization or "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def unauthorized(secret: str) -> Refused:
    if not secret:
        return Refused(401, "this route needs a bearer token", {"WWW-Authenticate": "Bearer"})
    return Refused(401, "the token is not good for this route", {"WWW-Authenticate": 'Bearer error="invalid_token"'})
