"""Compare URLs, host names and addresses by their parsed parts.

Whatever two parsers could read differently (a backslash, a user name, an address in octal) is an error, not a guess.
"""

import ipaddress
import posixpath
import re
from typing import Any
from urllib.parse import unquote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_UNSAFE_IN_URL = re.compile(r"[\x00-\x20\x7f\\]")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_MAILBOX = re.compile(r"([A-Za-z0-9#$&'*+/=?^_`{|}~.-]+)@([^@\s]+)")
_NAMED_MAILBOX = re.compile(r"[^<>@,;:\\\x00-\x1f]*<([^<>]*)>")


def url(text: str) -> dict[str, Any]:
    """Parse a URL into `scheme`, `host`, `port`, `path` (decoded, with no dot segments) and `query`."""
    if _UNSAFE_IN_URL.search(text):
        raise ValueError("the URL holds a space, a backslash or a control character")
    parts = urlsplit(text)
    if not parts.scheme or not parts.hostname:
        raise ValueError("this is not a URL with a scheme and a host")
    if "@" in parts.netloc:
        raise ValueError("the URL holds a user name")
    return {
        "scheme": parts.scheme,
        "host": _normalize_host(parts.hostname),
        "port": _DEFAULT_PORTS.get(parts.scheme, 0) if parts.port is None else parts.port,
        "path": normalize_path(parts.path),
        "query": parts.query,
    }


def normalize_path(encoded: str) -> str:
    """Decode a URL's path and resolve its dot segments. Raises `ValueError` where servers would disagree."""
    path = unquote(encoded)
    if re.search(r"[\x00-\x1f\\]|%(2e|2f|5c)|/\.\.;", path, re.IGNORECASE) or (
        "%2f" in encoded.lower() and ".." in path
    ):
        raise ValueError("the path is ambiguous: servers decode it in different ways")
    if "//" in path and "/.." in path:
        raise ValueError("the path is ambiguous: servers resolve `..` after an empty segment in different ways")
    normalized = posixpath.normpath("/" + path.lstrip("/"))
    return normalized + "/" if path.endswith("/") and normalized != "/" else normalized


def url_within(text: str, base: str) -> bool:
    """Whether a URL has the scheme, host and port of `base`, and its path or one below."""
    actual, expected = url(text), url(base)
    same_origin = all(actual[part] == expected[part] for part in ("scheme", "host", "port"))
    return same_origin and f"{actual['path']}/".startswith(expected["path"].rstrip("/") + "/")


def email(text: str) -> dict[str, str]:
    """Parse exactly one mailbox into `address`, `local` and `domain`, in lower case."""
    named = _NAMED_MAILBOX.fullmatch(text.strip())
    mailbox = _MAILBOX.fullmatch(named[1] if named else text.strip())
    if mailbox is None:
        raise ValueError("this is not one plain e-mail address")
    local, domain = mailbox[1].lower(), _normalize_host(mailbox[2])
    return {"address": f"{local}@{domain}", "local": local, "domain": domain}


def in_domain(host: str, domain: str) -> bool:
    """Whether a host name is `domain` or one below it."""
    return f".{_normalize_host(host)}".endswith(f".{_normalize_host(domain)}")


def in_network(address: str, network: str) -> bool:
    """Whether an IP address lies in a CIDR range. A name is an error: it could resolve to anything."""
    try:
        parsed = ipaddress.ip_address(_normalize_host(address))
    except ValueError:
        raise ValueError("this is not a plain IP address") from None
    return parsed in ipaddress.ip_network(network, strict=False)


def _normalize_host(text: str) -> str:
    if ":" in text:
        address = ipaddress.IPv6Address(text.removeprefix("[").removesuffix("]").partition("%")[0])
        return str(address.ipv4_mapped or address)
    name = text.lower().removesuffix(".")
    if not text.isascii() or not _HOST_NAME.fullmatch(name):
        raise ValueError("this is not a plain host name (write an international one in its xn-- form)")
    return str(ipaddress.IPv4Address(name)) if _ENDS_IN_NUMBER.search(name) else name
