"""Bearer authentication, as RFC 6750 defines it."""

from toolvet.proxy.serve import RequestRefused


def parse_bearer_token(authorization: str | None) -> str:
    """Return the bearer token in an Authorization header, or an empty string if there is none."""
    scheme, _, secret = (authorization or "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def unauthorized(secret: str) -> RequestRefused:
    if not secret:
        return RequestRefused(401, "this route needs a bearer token", {"WWW-Authenticate": "Bearer"})
    return RequestRefused(
        401, "the token is not valid for this route", {"WWW-Authenticate": 'Bearer error="invalid_token"'}
    )
