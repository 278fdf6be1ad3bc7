"""Send HTTP requests to one origin, with credentials and redirects, and turn each failure into an outcome."""

from collections.abc import AsyncIterator, Mapping

import aiohttp
from yarl import URL

from toolvet import __version__
from toolvet.config import Target
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.wire import Cause, Delivery, NotSent, Unknown
from toolvet.core.wire.framing import MAX_MESSAGE_BYTES, EventFramer, FrameTooLargeError, ServerSentEvent
from toolvet.servers.transport.oauth import Credentials, CredentialsError, credentials_for
from toolvet.servers.transport.oauth.credentials import AuthRefusal
from toolvet.servers.urls import origin_of, proxy_for

MAX_REDIRECTS = 5
_MAX_RENEWALS = 2
# Common servers keep idle connections for longer. A POST on a connection that is closing has an unknown outcome.
KEEP_ALIVE_S = 2


class HttpRequestError(Exception):
    """An HTTP request failed. `outcome` says whether the server may have acted on it."""

    def __init__(self, outcome: NotSent | Unknown) -> None:
        self.outcome = outcome


TRANSPORT_ERRORS = (HttpRequestError, CredentialsError, FrameTooLargeError, aiohttp.ClientError, OSError)


class HttpClient:
    """Sends requests to one server with its headers and bearer token, and follows redirects within its origin."""

    def __init__(self, target: Target, masker: Masker | None, credentials: Credentials | None = None) -> None:
        self.url = URL(target.url or "")
        self._headers = {name.lower(): value for name, value in target.headers.items()}
        self._credentials = credentials or credentials_for(target)
        self._masker = masker
        self._redirects: dict[URL, URL] = {}
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            headers={"user-agent": f"toolvet/{__version__}"},
            proxy=proxy_for(self.url),
        )

    @property
    def redirected_url(self) -> URL | None:
        """The address to which the server has redirected the configured URL, if it has."""
        return self._redirects.get(self.url)

    async def close(self) -> None:
        await self._http.close()
        await self._credentials.close()

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Send a request. It is repeated only if the server did not process it: after a redirect, a 401 or a 403."""
        for renewals_left in range(_MAX_RENEWALS, -1, -1):
            token = await self._get_token()
            bearer = {"authorization": f"Bearer {token}"} if token else {}
            response = await self._send_with_redirects(method, url, {**self._headers, **headers, **bearer}, body)
            if response.status not in (401, 403):
                return response
            challenge = ", ".join(response.headers.getall("www-authenticate", ()))
            refusal = await read_failure(response, Cause.CREDENTIALS)
            if not (
                renewals_left
                and await self._credentials.handle_refusal(token, AuthRefusal.parse(response.status, challenge))
            ):
                break
        raise HttpRequestError(refusal)

    async def _get_token(self) -> str | None:
        token = await self._credentials.token()
        if token and self._masker:
            self._masker.add(token)
        return token

    async def _send_with_redirects(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        for _ in range(MAX_REDIRECTS + 1):
            current = self._redirects.get(url, url)
            try:
                response = await self._http.request(method, current, headers=headers, data=body, allow_redirects=False)
            except ValueError as error:
                raise HttpRequestError(
                    NotSent(Cause.UNREACHABLE, f"its URL or a header is not valid: {error}")
                ) from None
            if response.status not in (301, 302, 307, 308) or "location" not in response.headers:
                return response
            response.release()
            self._redirects[url] = self.resolve_same_origin(current, response.headers["location"])
        self._redirects.pop(url, None)
        raise HttpRequestError(NotSent(Cause.LIMIT, f"more than the limit of {MAX_REDIRECTS} redirects"))

    def resolve_same_origin(self, base: URL, reference: str) -> URL:
        """Resolve `reference` against `base`, and raise if the result is on another origin.

        Credentials and calls must never go to an address that the user did not configure.
        """
        try:
            url = base.join(URL(reference))
            if origin_of(url) == origin_of(self.url):
                return url
        except ValueError:
            pass
        detail = (
            f"the server points to another origin, {one_line(reference)}. "
            "If you trust that address, configure it as the server's URL."
        )
        raise HttpRequestError(NotSent(Cause.UNREACHABLE, detail))


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    async with response:
        if (response.content_length or 0) > MAX_MESSAGE_BYTES:
            raise FrameTooLargeError
        while chunk := await response.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise FrameTooLargeError
    return b"".join(chunks)


async def read_events(response: aiohttp.ClientResponse) -> AsyncIterator[ServerSentEvent]:
    framer = EventFramer()
    while chunk := await response.content.readany():
        for event in framer.feed(chunk):
            yield event


def delivery_of(response: aiohttp.ClientResponse, body: bytes | None = None) -> Delivery:
    """Record the status, the relevant headers and the body of a response, so that a proxy can pass them on."""
    header_names = ("content-type", "retry-after", "www-authenticate") if body else ("retry-after", "www-authenticate")
    headers = tuple((name, response.headers[name]) for name in header_names if name in response.headers)
    return Delivery(status=response.status, headers=headers, body=body)


async def read_failure(
    response: aiohttp.ClientResponse, cause: Cause = Cause.HTTP_STATUS, body: bytes | None = None
) -> NotSent | Unknown:
    """Return the outcome of a response without a JSON-RPC reply.

    Only a 3xx or 4xx shows that the server did not act.
    """
    body = await read_body(response) if body is None else body
    excerpt = one_line(" ".join(body[:400].decode(errors="replace").split()))
    detail = f"HTTP {response.status} {response.reason or ''}".strip() + (f": {excerpt}" if excerpt else "")
    if response.status < 300:
        detail = f"no JSON-RPC reply, but {response.content_type} with {detail}"
    return (NotSent if 300 <= response.status < 500 else Unknown)(cause, detail, delivery_of(response, body))


def outcome_of(error: Exception) -> NotSent | Unknown:
    """Turn one of `TRANSPORT_ERRORS` into the outcome of the message that was being sent."""
    if isinstance(error, HttpRequestError):
        return error.outcome
    if isinstance(error, CredentialsError):
        return NotSent(Cause.CREDENTIALS, str(error))
    if isinstance(error, FrameTooLargeError):
        return Unknown(Cause.LIMIT, str(error))
    if isinstance(error, aiohttp.ClientConnectorError):
        return NotSent(Cause.UNREACHABLE, f"cannot connect to {error.host}:{error.port}: {error.os_error}")
    return Unknown(Cause.CLOSED, f"the connection dropped: {one_line(str(error)) or type(error).__name__}")
