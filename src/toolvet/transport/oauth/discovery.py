"""Find an MCP server's authorization server from its own metadata (RFC 9728) and the issuer's (RFC 8414, OpenID)."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct, structs
from yarl import URL

from toolvet.text import one_line
from toolvet.transport.oauth.credentials import CredentialsError, Refusal
from toolvet.transport.oauth.web import ask, permitted, shown
from toolvet.transport.routing import origin_of
from toolvet.wire import Json

_MAX_REDIRECTS = 3


class Authority(Struct, frozen=True, omit_defaults=True):
    """An authorization server's metadata. The fields have the names that the standards give them."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False


class Discovery(Struct, frozen=True):
    authority: Authority
    resource: str
    """The resource indicator that a token is requested for (RFC 8707)."""
    scopes: tuple[str, ...] = ()
    """The scopes that the MCP server says a client needs."""


async def discover(url: str, refusal: Refusal | None, issuer: str | None) -> Discovery:
    """Find the authorization server of the MCP server at `url`. If `issuer` is given, no other is accepted."""
    finder = _Finder(URL(url), issuer)
    described = await finder.resource_metadata(refusal)
    scopes = (refusal.scopes if refusal else ()) or _texts(described.get("scopes_supported"))
    resource = _resource(described.get("resource"), url)
    if listed := _texts(described.get("authorization_servers")):
        if issuer and not any(same_issuer(issuer, each) for each in listed):
            raise CredentialsError(f'the server now names {one_line(listed[0])} as its "issuer", and not {issuer}.')
        return Discovery(await finder.required_authority(issuer or listed[0]), resource, scopes)
    if issuer:
        return Discovery(await finder.required_authority(issuer), resource, scopes)
    return Discovery(await finder.own_authority(may_guess=refusal is not None), resource, scopes)


def canonical(url: str) -> str:
    """Return `url` as a resource indicator: without user, query and fragment."""
    bare = URL(url).with_user(None).with_query(None).with_fragment(None)
    return str(bare.origin() if bare.path == "/" else bare)


def same_issuer(one: str, other: str) -> bool:
    """Compare two issuers, ignoring a final slash, which does not change the well-known address."""
    return one.removesuffix("/") == other.removesuffix("/")


class _Finder:
    """Fetches metadata documents from their well-known addresses, and refuses addresses that are not permitted."""

    def __init__(self, server: URL, issuer: str | None) -> None:
        self._server = server
        self._issuer = issuer

    async def resource_metadata(self, refusal: Refusal | None) -> Json:
        root = f"{self._server.origin()}/.well-known/oauth-protected-resource"
        named = refusal and refusal.resource_metadata
        return await self._first([*filter(None, [named]), root + self._server.raw_path.rstrip("/"), root], "resource")

    async def required_authority(self, issuer: str) -> Authority:
        if authority := await self._authority(issuer):
            return authority
        raise CredentialsError(f"the authorization server {one_line(issuer)} publishes no metadata.")

    async def own_authority(self, *, may_guess: bool) -> Authority:
        """Treat the MCP server as its own issuer, as revision 2025-03-26 does.

        Such a server always supports PKCE. With `may_guess`, one that has no metadata is assumed to use the default
        paths.
        """
        origin = str(self._server.origin())
        authority = await self._authority(origin)
        if authority is None and not may_guess:
            raise CredentialsError("the server asks for no token and names no authorization server.")
        authority = authority or Authority(origin, f"{origin}/token", f"{origin}/authorize", f"{origin}/register")
        methods = authority.code_challenge_methods_supported or ("S256",)
        return structs.replace(authority, code_challenge_methods_supported=methods)

    async def _authority(self, issuer: str) -> Authority | None:
        url = self._permitted(issuer)
        known, path = f"{url.origin()}/.well-known", url.raw_path.rstrip("/")
        places = [
            f"{known}/oauth-authorization-server{path}",
            f"{known}/openid-configuration{path}",
            f"{url.origin()}{path}/.well-known/openid-configuration",
        ]
        if not (document := await self._first(places, "issuer")):
            return None
        try:
            found = msgspec.convert({key: value for key, value in document.items() if value is not None}, Authority)
        except msgspec.ValidationError as error:
            raise CredentialsError(f"the metadata of {shown(url)} is not valid: {error}.") from None
        if not same_issuer(found.issuer, issuer):
            raise CredentialsError(f"the metadata of {shown(url)} is that of another issuer, {one_line(found.issuer)}.")
        for endpoint in filter(None, [found.token_endpoint, found.authorization_endpoint, found.registration_endpoint]):
            self._permitted(endpoint)
        return found

    async def _first(self, places: Iterable[str], member: str) -> Json:
        """Return the first document that has the key `member`.

        The status is not enough: some sites always answer 200.
        """
        for place in dict.fromkeys(places):
            if member in (document := await self._get(self._permitted(place))):
                return document
        return {}

    async def _get(self, url: URL) -> Json:
        for _ in range(_MAX_REDIRECTS + 1):
            answer = await ask("GET", url)
            if answer.status not in (301, 302, 307, 308) or not answer.location:
                return answer.document if answer.status == 200 else {}
            try:
                url = self._permitted(url.join(URL(answer.location)))
            except (ValueError, CredentialsError):
                break
        return {}

    def _permitted(self, address: object) -> URL:
        return permitted(address, self._server, [self._issuer])


def _resource(declared: object, url: str) -> str:
    """Return the resource indicator for `url`, and raise if the server declares one that does not cover `url`.

    Otherwise a server could claim to be another resource, and receive that resource's token.
    """
    if declared is None:
        return canonical(url)
    with suppress(ValueError):
        theirs, ours = URL(str(declared)), URL(url)
        if origin_of(theirs) == origin_of(ours) and f"{ours.path}/".startswith(f"{theirs.path.rstrip('/')}/"):
            return str(declared)
    raise CredentialsError(
        f"the server's metadata describes {one_line(str(declared))}, not the configured URL. No token was requested."
    )


def _texts(value: object) -> tuple[str, ...]:
    return tuple(item for item in value if isinstance(item, str)) if isinstance(value, list) else ()
