"""Classify URLs: whether one is on loopback, which HTTP proxy it needs, and what its origin is."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL

from toolvet.core.wire.hosts import is_loopback


def is_local_url(url: URL) -> bool:
    """Whether the URL leads to this machine. RFC 6761 reserves the names below `localhost` for it too."""
    host = url.host or ""
    return is_loopback(host) or host.rstrip(".").endswith(".localhost")


def is_secure_url(address: str) -> bool:
    """Whether nobody on the network can read or change what is sent to this address: it is https, or local."""
    try:
        url = URL(address)
    except ValueError:
        return False
    return bool(url.host) and (url.scheme == "https" or (url.scheme == "http" and is_local_url(url)))


def proxy_for(url: URL) -> str | None:
    return None if is_local_url(url) or proxy_bypass(url.host or "") else getproxies().get(url.scheme)


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port
