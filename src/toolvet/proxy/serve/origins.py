"""Stop web pages from using a local listener.

A page can make a browser send requests to the listener, which the `Origin` header reveals. It can also point its own
host name at the listener's address to read the responses (DNS rebinding), which the `Host` header reveals.
"""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from toolvet.core.text import one_line
from toolvet.core.wire.hosts import is_loopback
from toolvet.proxy.serve.service import RequestRefused


class OriginChecker:
    """Checks the `Host` and `Origin` headers against loopback, the bound address and the allowed hosts."""

    def __init__(self, bound_host: str, allowed: Iterable[str] = ()) -> None:
        self._is_local = is_loopback(bound_host)
        self._allowed_hosts = {_host_of(name if "//" in name else f"//{name}") for name in (bound_host, *allowed)} - {
            ""
        }
        self.check = lru_cache(maxsize=64)(self._check)

    def _check(self, host_header: str, origin: str | None) -> None:
        host = _host_of(f"//{host_header}")
        # DNS rebinding needs a host name, so a listener beyond loopback accepts any IP address as the Host.
        if not (self._is_allowed(host) or (not self._is_local and _parse_ip(host))):
            raise RequestRefused(403, f'Host "{one_line(host_header)}" is not allowed. To allow it, pass --allow-host.')
        if origin is not None and not self._is_allowed(_host_of(origin)):
            raise RequestRefused(403, f'Origin "{one_line(origin)}" is not allowed. To allow it, pass --allow-host.')

    def _is_allowed(self, host: str) -> bool:
        return host in self._allowed_hosts or is_loopback(host)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _parse_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
