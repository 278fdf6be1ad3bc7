"""Bearer authentication (RFC 6750), and the metadata by which a host finds out where to log in (RFC 9728)."""

from string import punctuation
from typing import TYPE_CHECKING
from urllib.parse import quote

from toolvet.core.wire import Json
from toolvet.proxy.guard import METADATA_PATH
from toolvet.proxy.serve import RequestRefused

if TYPE_CHECKING:
    from aiohttp.web import Request

    from toolvet.proxy.policy.identities import JwtChecker


def parse_bearer_token(authorization: str | None) -> str:
    """Return the bearer token in an Authorization header, or an empty string if there is none."""
    scheme, _, secret = (authorization or "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def unauthorized(secret: str, login: dict[str, str] | None = None, reason: str | None = None) -> RequestRefused:
    if not secret:
        return RequestRefused(401, "this route needs a bearer token", _challenge(login or {}))
    challenge = _challenge({"error": "invalid_token"} | (login or {}))
    return RequestRefused(401, "the token is not valid for this route" + (f": {reason}" if reason else ""), challenge)


def insufficient_scope(login: dict[str, str]) -> RequestRefused:
    challenge = _challenge({"error": "insufficient_scope"} | login)
    return RequestRefused(403, f"the token needs the scopes {login['scope']}", challenge)


def resource_path(request: "Request") -> str:
    """Return the path of the server that a request is for, or "" for a route of the proxy as a whole."""
    server, _, route = request.rel_url.raw_path.rstrip("/").rpartition("/")
    return {"mcp": f"{server}/mcp", "sse": f"{server}/sse", "messages": f"{server}/sse"}.get(route, "")


def login_parameters(jwt: "JwtChecker", request: "Request") -> dict[str, str]:
    """Return the parameters of a challenge that tell a host how to get a token."""
    parameters = {"resource_metadata": _public_url(jwt, request) + METADATA_PATH + resource_path(request)}
    return parameters | ({"scope": " ".join(jwt.scopes)} if jwt.scopes else {})


def resource_metadata(jwt: "JwtChecker", request: "Request", path: str) -> Json:
    return {
        "resource": _public_url(jwt, request) + path,
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": list(jwt.scopes)} if jwt.scopes else {}),
    }


def _public_url(jwt: "JwtChecker", request: "Request") -> str:
    """Return the proxy's address as the caller knows it. It is only ever told to that caller, so headers may say it."""
    is_https = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip().lower() == "https"
    return jwt.public_url or f"{'https' if is_https else 'http'}://{request.host}"


def _challenge(parameters: dict[str, str]) -> dict[str, str]:
    quoted = (f'{name}="{quote(value, safe=_UNQUOTED)}"' for name, value in parameters.items())
    return {"WWW-Authenticate": f"Bearer {', '.join(quoted)}".rstrip()}


_UNQUOTED = " " + punctuation.replace('"', "").replace("\\", "")
"""With letters and digits, what may stand in a quoted parameter: all of ASCII but the quote and the backslash."""
