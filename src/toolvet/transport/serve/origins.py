"""Keep web pages away from a local listener.

A page can make a browser send requests here, and can point its own name at this address to read the answers (DNS
rebinding). The first shows in `Origin`, and the second in `Host`.
"""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from toolvet.text import one_line
from toolvet.transport.serve.service import Refused


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


class Origins:
    def __init__(self, bound: str, allowed: Iterable[str] = ()) -> None:
        self._is_local = is_loopback(bound)
        self._names = {_host_of(name if "//" in name else f"//{name}") for name in (bound, *allowed)} - {""}
        self.check = lru_cache(maxsize=64)(self._check)

    def _check(self, host_header: str, origin: str | None) -> None:
        host = _host_of(f"//{host_header}")
        # Rebinding needs a name, so a listener on a network may be reached by any address.
        if not (self._knows(host) or (not self._is_local and _address(host))):
            raise Refused(403, f'Host "{one_line(host_header)}" is not allowed. To allow it, pass --allow-host.')
        if origin is not None and not self._knows(_host_of(origin)):
            raise Refused(403, f'Origin "{one_line(origin)}" is not allowed. To allow it, pass --allow-host.')

    def _knows(self, host: str) -> bool:
        return host in self._names or is_loopback(host)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
