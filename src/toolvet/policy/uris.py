"""Interpret a resource's URI as its server will: decoded, with no dot segments, and with a file's links resolved."""

import os
import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote

from toolvet.conditions.network import plain_path

_PARTS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/?#]*))?([^?#]*)(\?[^#]*)?(?:#.*)?", re.DOTALL)
_GLOB = re.compile(r"[*?[]")


class Readings(NamedTuple):
    """The forms in which servers could interpret one URI."""

    likely: set[str]
    """A rule allows a URI only if it covers all of these."""
    possible: set[str]
    """A rule denies a URI, or asks, if it covers any of these."""


def readings(uri: str) -> Readings:
    """Return the interpretations of a URI. Raises `ValueError` if it is malformed or too ambiguous to match."""
    parts = _PARTS.fullmatch(uri)
    if parts is None or not uri.isprintable() or uri != uri.strip():
        raise ValueError("it has no scheme, or holds unprintable characters or surrounding spaces")
    scheme, host, path, query = parts[1].lower(), parts[2], parts[3], parts[4] or ""
    if scheme == "file":
        return _of_a_file(uri, host, path)
    if host and ("@" in host or "\\" in host or "%" in host or host == ".."):
        raise ValueError("servers interpret its host in different ways")
    # Many servers join the host and the path into one file name, so `..` may not climb out of the path.
    if posixpath.normpath(unquote(path).lstrip("/")).partition("/")[0] == "..":
        raise ValueError("its path climbs out of its root")
    plain = plain_path(path)[0 if path.startswith("/") else 1 :] if path else ""
    spelled = {f"{scheme}:{'' if name is None else '//' + name}{plain}" for name in (host, host and host.lower())}
    likely = f"{scheme}:{'' if host is None else '//' + host}{plain}{unquote(query)}"
    return Readings({likely}, {uri, likely, *spelled, *(each.rstrip("/") for each in spelled)})


def spellings(pattern: str) -> set[str]:
    """Return a pattern as written, and normalized in the same way as the URIs that it is matched against."""
    plain = unquote(pattern)
    if not plain.startswith("file:///"):
        return {pattern, plain}
    path = plain.removeprefix("file://")
    fixed = path[: glob.start()].rpartition("/")[0] if (glob := _GLOB.search(path)) else path
    return {pattern, plain, f"file://{os.path.realpath(fixed) if fixed else ''}{path[len(fixed) :]}"}


def _of_a_file(uri: str, host: str | None, path: str) -> Readings:
    if (host or "localhost").lower() != "localhost" or not path.startswith("/"):
        raise ValueError("a file URI must have an absolute path, and no host but localhost")
    plain = plain_path(path)
    likely = {f"file://{os.path.realpath(reading)}" for reading in (plain, unquote(path))}
    return Readings(likely, {uri, f"file://{plain}", *likely})
