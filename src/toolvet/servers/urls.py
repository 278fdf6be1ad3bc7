"""Classify URLs: whether one is on loopback, which HTTP proxy it needs, and what its origin is."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL

from toolvet.core.wire.hosts import is_loopback


def is_local_url(url: URL) -> bool:
    """Whether the URL leads to this machine. RFC 6761 reserves the names below `localhost` for it too."""
    host = url.host or ""
    return is_loopback(host) or host.rstrip(".").endswith(".localhost")


def proxy_for(url: URL) -> str | None:
    return None if is_local_url(url) or proxy_bypass(url.host or "") else getproxies().get(url.scheme)


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port
