"""Send the HTTP requests of authorization. A server chooses their URLs, so URLs are checked and responses limited."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from toolvet import __version__
from toolvet.core.text import one_line
from toolvet.core.wire import Json, as_object
from toolvet.servers.transport.oauth.credentials import CredentialsError
from toolvet.servers.urls import is_local_url, origin_of, proxy_for

MAX_DOCUMENT_BYTES = 2**20
TIMEOUT_S = 20


class NoResponseError(CredentialsError):
    """A request got no HTTP response, so repeating it may help."""


class JsonResponse(NamedTuple):
    status: int
    document: Json
    """The decoded body. It is empty unless the body is a JSON object."""
    location: str | None

    def describe_error(self) -> str:
        reason = ": ".join(str(self.document[key]) for key in ("error", "error_description") if self.document.get(key))
        return f"HTTP {self.status} {reason}".strip()


def start_request(method: str, url: URL, headers: dict[str, str], **body: Any) -> Any:
    """Start a request that follows no redirect, and return a context manager for its response."""
    return aiohttp.request(
        method,
        url,
        headers={"accept": "application/json", "user-agent": f"toolvet/{__version__}", **headers},
        allow_redirects=False,
        proxy=proxy_for(url),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        **body,
    )


async def fetch_json(method: str, url: URL, headers: dict[str, str] | None = None, **body: Any) -> JsonResponse:
    """Send a request, and read a JSON response of at most `MAX_DOCUMENT_BYTES`."""
    content, document = b"", {}
    try:
        async with start_request(method, url, headers or {}, **body) as response:
            while chunk := await response.content.readany():
                if len(content := content + chunk) > MAX_DOCUMENT_BYTES:
                    raise CredentialsError(f"{redact_url(url)} sent more than the limit of 1 MiB.")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoResponseError(f"{redact_url(url)} did not answer: {one_line(str(error)) or 'timed out'}.") from None
    with suppress(ValueError, RecursionError):
        document = as_object(msgspec.json.decode(content))
    return JsonResponse(response.status, document, response.headers.get("location"))


def check_auth_url(address: object, server: URL, configured: Iterable[str | None] = ()) -> URL:
    """Return `address` as a URL, or raise if authorization must not use it.

    This keeps secrets off plain HTTP, and stops a remote server from directing requests to this machine or to a private
    address. The server's own origin and the `configured` origins are always permitted.
    """
    with suppress(ValueError):
        url = URL(str(address))
        if url.scheme in ("http", "https") and url.host:
            if origin_of(url) in [origin_of(URL(each)) for each in (server, *configured) if each]:
                return url
            if is_local_url(server) if is_local_url(url) else (url.scheme == "https" and _may_be_public(url.host)):
                return url
    raise CredentialsError(
        f'authorization would go through "{one_line(str(address))}", which is not a public https address. '
        'If it is your authorization server, name it as "issuer".'
    )


def redact_url(url: URL) -> str:
    """Format a URL for a message, without the user and the query, which may hold secrets."""
    return one_line(str(url.with_user(None).with_query(None)))


def _may_be_public(host: str) -> bool:
    try:
        return ip_address(host).is_global
    except ValueError:
        return host.rstrip(".").rpartition(".")[2][:1].isalpha()  # Resolvers read 2130706433 as an address.
