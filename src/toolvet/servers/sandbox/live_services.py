"""Pass a sandboxed server's HTTP requests on to a real service, and keep back whatever could change it."""

import re
from collections.abc import Iterable
from pathlib import Path

from toolvet.core.trace.sensor_events import Operation
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.sandbox.authorities import verifying_context

MAX_REPLY_BYTES = 64 * 2**20
TIMEOUT_S = 60

_CONNECTION_HEADERS = frozenset(
    {"connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
)
# A service may replace the user's own token when one of these is used.
_SINGLE_USE_GRANTS = frozenset({"refresh_token", "authorization_code"})
_PLAIN_REQUEST = re.compile(rb"[A-Z]{3,10} /\S* HTTP/1\.[01]\r\n")
_HTTPS_PORTS = (443, 8443)


def only_reads(operations: Iterable[Operation]) -> bool:
    """Tell whether sending these operations is known to change nothing."""
    return all(
        operation.effect == "reads" and _SINGLE_USE_GRANTS.isdisjoint(_grant_types(operation))
        for operation in operations
    )


def can_be_read_in_passing(first_bytes: bytes, port: int) -> bool:
    """Tell whether a connection will still work if its requests are read and sent on one by one.

    TLS may hide any protocol, so it counts only if the client offers HTTP/1.1, or offers nothing on a port of HTTPS.
    """
    if first_bytes.startswith(b"\x16"):
        return b"http/1.1" in first_bytes or (port in _HTTPS_PORTS and b"\x02h2" not in first_bytes)
    return _PLAIN_REQUEST.match(first_bytes) is not None and b"\r\nupgrade:" not in first_bytes.lower()


async def forward(request: HttpRequest, authorities: tuple[Path, ...]) -> HttpReply:
    """Send the request to the host that the server connected to. A failure to reach it is answered with 502.

    Redirects go back to the server, so that the request which follows one is judged like any other.
    """
    import aiohttp
    from yarl import URL

    if not request.complete or not request.target.startswith("/"):
        return _bad_gateway(request, "the request is incomplete, too large or meant for a proxy")
    # The sandbox's network calls 127.0.0.1 "localhost", but the service's certificate may name only the address.
    names_address = request.host == "localhost" and request.header("host").partition(":")[0] == "127.0.0.1"
    url = request.url.replace("localhost", "127.0.0.1", 1) if names_address else request.url
    try:
        async with (
            aiohttp.ClientSession(auto_decompress=False, timeout=aiohttp.ClientTimeout(total=TIMEOUT_S)) as session,
            session.request(
                request.method,
                URL(url, encoded=True),
                headers=_end_to_end(request.headers, "content-encoding"),
                data=request.body or None,
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                allow_redirects=False,
                ssl=verifying_context(authorities),
            ) as response,
        ):
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return _bad_gateway(request, f"its reply is larger than {MAX_REPLY_BYTES // 2**20} MiB")
            return HttpReply(bytes(body), "", response.status, _end_to_end(response.headers.items()))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return _bad_gateway(request, str(error) or type(error).__name__)


def _grant_types(operation: Operation) -> tuple[str, ...]:
    return (*operation.fields.get("grant_type", ()), *operation.fields.get("?grant_type", ()))


def _end_to_end(headers: Iterable[tuple[str, str]], *dropped: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, value) for name, value in headers if name.lower() not in {*_CONNECTION_HEADERS, *dropped})


def _bad_gateway(request: HttpRequest, reason: str) -> HttpReply:
    return HttpReply(f"toolvet could not pass the request to {request.host}: {reason}".encode(), "text/plain", 502)
