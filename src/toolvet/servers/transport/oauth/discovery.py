"""Find an MCP server's authorization server from its own metadata (RFC 9728) and the issuer's (RFC 8414, OpenID)."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct, structs
from yarl import URL

from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.fetch import check_auth_url, fetch_json, redact_url
from toolvet.servers.urls import origin_of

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


class DiscoveryResult(Struct, frozen=True):
    """Where to ask for a token for an MCP server, and what to ask for."""

    authority: Authority
    resource: str
    """The resource indicator that a token is requested for (RFC 8707)."""
    scopes: tuple[str, ...] = ()
    """The scopes that the MCP server says a client needs."""


async def discover(url: str, refusal: AuthRefusal | None, issuer: str | None) -> DiscoveryResult:
    """Find the authorization server of the MCP server at `url`. If `issuer` is given, no other is accepted."""
    fetcher = _MetadataFetcher(URL(url), issuer)
    metadata = await fetcher.fetch_resource_metadata(refusal)
    scopes = (refusal.scopes if refusal else ()) or _strings_in(metadata.get("scopes_supported"))
    resource = _check_resource(metadata.get("resource"), url)
    if issuers := _strings_in(metadata.get("authorization_servers")):
        if issuer and not any(same_issuer(issuer, each) for each in issuers):
            raise CredentialsError(f'the server now names {one_line(issuers[0])} as its "issuer", and not {issuer}.')
        return DiscoveryResult(await fetcher.require_authority(issuer or issuers[0]), resource, scopes)
    if issuer:
        return DiscoveryResult(await fetcher.require_authority(issuer), resource, scopes)
    return DiscoveryResult(await fetcher.server_as_authority(may_guess=refusal is not None), resource, scopes)


def canonical_resource(url: str) -> str:
    """Return `url` as a resource indicator: without user, query and fragment."""
    bare = URL(url).with_user(None).with_query(None).with_fragment(None)
    return str(bare.origin() if bare.path == "/" else bare)


def same_issuer(one: str, other: str) -> bool:
    """Compare two issuers, ignoring a final slash, which does not change the well-known address."""
    return one.removesuffix("/") == other.removesuffix("/")


class _MetadataFetcher:
    """Fetches metadata documents from their well-known addresses, and refuses addresses that are not permitted."""

    def __init__(self, server: URL, issuer: str | None) -> None:
        self._server = server
        self._issuer = issuer

    async def fetch_resource_metadata(self, refusal: AuthRefusal | None) -> Json:
        root = f"{self._server.origin()}/.well-known/oauth-protected-resource"
        challenge_url = refusal and refusal.resource_metadata
        return await self._fetch_first(
            [*filter(None, [challenge_url]), root + self._server.raw_path.rstrip("/"), root], "resource"
        )

    async def require_authority(self, issuer: str) -> Authority:
        if authority := await self._fetch_authority(issuer):
            return authority
        raise CredentialsError(f"the authorization server {one_line(issuer)} publishes no metadata.")

    async def server_as_authority(self, *, may_guess: bool) -> Authority:
        """Treat the MCP server as its own issuer, as revision 2025-03-26 does.

        Such a server always supports PKCE. With `may_guess`, one that has no metadata is assumed to use the default
        paths.
        """
        origin = str(self._server.origin())
        authority = await self._fetch_authority(origin)
        if authority is None and not may_guess:
            raise CredentialsError("the server asks for no token and names no authorization server.")
        authority = authority or Authority(origin, f"{origin}/token", f"{origin}/authorize", f"{origin}/register")
        methods = authority.code_challenge_methods_supported or ("S256",)
        return structs.replace(authority, code_challenge_methods_supported=methods)

    async def _fetch_authority(self, issuer: str) -> Authority | None:
        url = self._check_url(issuer)
        well_known, path = f"{url.origin()}/.well-known", url.raw_path.rstrip("/")
        urls = [
            f"{well_known}/oauth-authorization-server{path}",
            f"{well_known}/openid-configuration{path}",
            f"{url.origin()}{path}/.well-known/openid-configuration",
        ]
        if not (document := await self._fetch_first(urls, "issuer")):
            return None
        try:
            authority = msgspec.convert({key: value for key, value in document.items() if value is not None}, Authority)
        except msgspec.ValidationError as error:
            raise CredentialsError(f"the metadata of {redact_url(url)} is not valid: {error}.") from None
        if not same_issuer(authority.issuer, issuer):
            raise CredentialsError(
                f"the metadata of {redact_url(url)} is that of another issuer, {one_line(authority.issuer)}."
            )
        for endpoint in filter(
            None, [authority.token_endpoint, authority.authorization_endpoint, authority.registration_endpoint]
        ):
            self._check_url(endpoint)
        return authority

    async def _fetch_first(self, urls: Iterable[str], required_key: str) -> Json:
        """Return the first document that has the key `member`.

        The status is not enough: some sites always answer 200.
        """
        for url in dict.fromkeys(urls):
            if required_key in (document := await self._fetch_json(self._check_url(url))):
                return document
        return {}

    async def _fetch_json(self, url: URL) -> Json:
        for _ in range(_MAX_REDIRECTS + 1):
            response = await fetch_json("GET", url)
            if response.status not in (301, 302, 307, 308) or not response.location:
                return response.document if response.status == 200 else {}
            try:
                url = self._check_url(url.join(URL(response.location)))
            except (ValueError, CredentialsError):
                break
        return {}

    def _check_url(self, address: object) -> URL:
        return check_auth_url(address, self._server, [self._issuer])


def _check_resource(declared: object, url: str) -> str:
    """Return the resource indicator for `url`, and raise if the server declares one that does not cover `url`.

    Otherwise a server could claim to be another resource, and receive that resource's token.
    """
    if declared is None:
        return canonical_resource(url)
    with suppress(ValueError):
        declared_url, server_url = URL(str(declared)), URL(url)
        if origin_of(declared_url) == origin_of(server_url) and f"{server_url.path}/".startswith(
            f"{declared_url.path.rstrip('/')}/"
        ):
            return str(declared)
    raise CredentialsError(
        f"the server's metadata describes {one_line(str(declared))}, not the configured URL. No token was requested."
    )


def _strings_in(value: object) -> tuple[str, ...]:
    return tuple(item for item in value if isinstance(item, str)) if isinstance(value, list) else ()
