"""Classify URLs: whether one is on loopback, which HTTP proxy it needs, and what its origin is."""

from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

from yarl import URL


def is_loopback(url: URL) -> bool:
    try:
        return ip_address(url.host or "").is_loopback
    except ValueError:
        return (url.host or "").rstrip(".").rpartition(".")[2] == "localhost"


def proxy_for(url: URL) -> str | None:
    return None if is_loopback(url) or proxy_bypass(url.host or "") else getproxies().get(url.scheme)


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port
